# @package _global_
# For probing.finetune: the score against the number of blocks kept, for a model of 12.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      truncate: 1,2,4,6,8,10,null
