defaults:
  - cache_schema
  - every_command
  - _self_
  - override hydra/help: cache
