# The help of a command that has no page of its own here.
defaults:
  - default
  - _self_

template: |
  ${probing_usage:${hydra.job.config_name}}

  Settings and their values now (key.subkey=value)
  $CONFIG
