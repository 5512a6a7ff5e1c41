# @package _global_
# Classify one text or a pair. The settings are those usual for BERT on MNLI.
downstream:
  name: mnli
  max_length: 128

training:
  epochs: 3
  batch_size: 32
  learning_rate: 3.0e-5
