defaults:
  - finetune_schema
  - every_command
  - _self_
  - downstream: mnli
  - model: bert-base
  - data: auto
  - trainer: auto
  - logger: wandb
  - multirun: null
  - launcher: null
  - override hydra/help: finetune

# downstream/ sets epochs, learning rates and batch_size, which is a whole step's on all devices.
training:
  max_steps: null          # replaces epochs
  accumulate: 1            # each device takes its share of a step in this many parts, to save memory
  warmup: 0.1              # the share of the steps over which the rate rises; it then falls to 0
  weight_decay: 0.01
  clip_norm: 1.0
  checkpoint_minutes: 5    # a killed run loses at most this much
  series: null             # N also saves the model at N evenly spaced steps, ending with the last

freeze: null       # K fixes the embeddings and the first K blocks
truncate: null     # K keeps the first K blocks
eval_only: false   # true scores model.path as it is
precision: auto    # auto, 32 or bf16
seed: 0            # the head's initialisation, dropout and batch order
