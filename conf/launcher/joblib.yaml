# @package _global_
# Jobs side by side on this machine. joblib shares the CPU's threads out between the workers.
defaults:
  - override /hydra/launcher: joblib

hydra:
  mode: MULTIRUN
  launcher:
    n_jobs: 2  # each worker holds an encoder in memory
    batch_size: 1
