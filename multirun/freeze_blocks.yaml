# @package _global_
# For probing.finetune: the score against the number of frozen blocks, for a model of 12.
# null freezes nothing, and 0 only the embeddings.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      freeze: null,0,2,4,6,8,10,11,12
