# The tree tasks' default. A noisy matrix lengthens every distance, so the rate is low and falls soon.
defaults:
  - fast
  - _self_

name: fast_tree
learning_rate: 2.0e-4
output_rate_factor: 32.0
center_inputs: false
prior_bias: false
sample_share: 1.0
lr_patience: 1
lr_factor: 0.25
patience: 2
only_for: trees
