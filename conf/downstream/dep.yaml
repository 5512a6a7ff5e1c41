# @package _global_
# A biaffine dependency parser. Merchant et al. train for 20 epochs at 3e-5.
downstream:
  name: dep

training:
  epochs: 3
  batch_size: 16
  learning_rate: 1.0e-4
  head_learning_rate: 2.0e-3
