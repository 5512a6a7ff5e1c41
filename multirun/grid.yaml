# @package _global_
# Model x task x layer mode x MDL block sizes. An override replaces its axis.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: bert-base,roberta-base
      task: dependencies,srl
      probe: mix,top
      mdl.sizes: "[16,64,256,1024],[32,128,512,2048]"
