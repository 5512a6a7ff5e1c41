defaults:
  - repair_schema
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
  - override hydra/help: repair

hydra:
  callbacks:
    outside_models:
      _target_: probing.cli.repair_sweep.OutsideModels

base: ???        # a preset, a folder or a hub id
tuned: null      # the same, or a Trainer's folder, whose last model is repaired
keep: 0.95       # the least share of the tuning's gain to keep
text: null       # for language models: the general text; by default Wikipedia
plain_text: false  # read each line of that file as a text, whatever it looks like
probes: [pos, dependencies]  # for other models: the tasks or files that measure forgetting
checkpoints: 3   # how many earlier checkpoints of a Trainer's folder are shown for comparison
precision: 32    # bf16 blurs small changes
seed: 0          # of a masked language model's masks, and of the random sets of blocks
