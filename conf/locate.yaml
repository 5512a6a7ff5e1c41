defaults:
  - locate_schema
  - every_command
  - pooler: null  # A task's file may choose these three, so they must be here.
  - probe: null
  - head: null
  - task: custom
  - data: auto
  - trainer: auto
  - logger: wandb
  - _self_
  - multirun: null
  - launcher: null
  - override hydra/help: locate

base: ???        # a preset, a folder or a hub id
tuned: null      # the same, or a series: a Trainer's folder, a pattern or a list
text: null       # in place of data.test: a text of probing.similarity, without labels
plain_text: false  # read each line of that file as a text, whatever it looks like
precision: 32    # bf16 blurs small changes
seed: 0          # of a masked language model's masks
