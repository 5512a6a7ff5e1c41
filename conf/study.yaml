defaults:
  - study_schema
  - _self_
  - data: auto
  - size: quick
  - trainer: auto
  - logger: wandb
  - override hydra/output: quiet
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none
  - override hydra/help: study

base: ???          # a preset, a folder or a hub id
tuned: []          # any number of the same
overrides: []      # for every probe, as in ["head=linear","recipe.max_steps=500"]
plan_only: false   # true prints the plan and stops
