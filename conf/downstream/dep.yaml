# @package _global_
# A biaffine dependency parser. Its epochs and rates are our own choice.
downstream:
  name: dep

training:
  epochs: 3
  batch_size: 16
  learning_rate: 1.0e-4
  head_learning_rate: 2.0e-3
