# Trains until dev stops improving. docs/method.md gives the reasons.
name: fast
learning_rate: 8.0e-4
output_rate_factor: 8.0  # times the rate, for the output layer, biases, gains and mixing scalars
amsgrad: false
warmup_steps: 100
clip_norm: 5.0
standardize: true        # give each layer one centre and spread, from the training vectors
center_inputs: true      # without standardize: subtract the mean training vector, after dropout
prior_bias: true         # start each output at its label's frequency
average_weights: true    # dev scores a running average of the weights

batch_size: 32
batch_unit: sentence     # or record
min_batch_targets: 128   # larger batches where sentences have few targets
batch_by_length: false
sample_share: 0.4        # in a large corpus, a step computes this share of a batch 1/share as large

check_every: null        # steps; null is each epoch, within 100 to 2,000 steps
max_steps: null          # null is 250 checks
min_gain: null           # null is 0.001 in dev F1; where the loss chooses (MDL, trees), 0.01 of it
watch_loss: true         # a falling dev loss is a gain too
lr_patience: 2           # checks without a gain before the rate is multiplied by lr_factor
lr_factor: 0.5
min_learning_rate: 0.0
patience: 4              # checks without a gain before training stops
absolute_loss_gain: false  # true: a gain in loss is a fall by min_gain, and not by a share
schedule: adaptive       # what null means for check_every and max_steps: adaptive, jiant or epochs

initial_range: 0.01      # of a tree probe's matrix; at a low rate, a large random start would stay
only_for: any            # edges or trees: refuse the other kind of task
