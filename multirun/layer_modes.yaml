# @package _global_
# How much each way of reading the layers finds, on two tasks. The mix comes first because it
# stores every layer that the later jobs need. An override such as task=pos replaces its axis.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      task: dependencies,srl
      probe: mix,top,lexical
