# @package _global_
# Find the answer in a paragraph. The settings are those usual for BERT on SQuAD v1.1.
downstream:
  name: squad
  max_length: 384
  stride: 128    # tokens from the start of one window to the start of the next

training:
  epochs: 2
  batch_size: 12
  learning_rate: 3.0e-5
