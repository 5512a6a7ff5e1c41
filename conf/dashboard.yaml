defaults:
  - dashboard_schema
  - every_command
  - logger: wandb
  - _self_
  - override hydra/help: dashboard
