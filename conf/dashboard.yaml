defaults:
  - dashboard_schema
  - logger: wandb
  - _self_
  - override hydra/output: quiet
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none
  - override hydra/help: dashboard
