defaults:
  - convert_schema
  - every_command
  - task: custom
  - _self_
  - override hydra/help: convert
