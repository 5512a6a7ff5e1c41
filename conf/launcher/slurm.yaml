# @package _global_
# One Slurm job array. output_dir and PROBING_CACHE must lie on a disk that the nodes share.
# Change a line as in: hydra.launcher.partition=gpu hydra.launcher.gpus_per_node=1
defaults:
  - override /hydra/launcher: submitit_slurm

hydra:
  mode: MULTIRUN
  launcher:
    partition: null
    gpus_per_node: null
    cpus_per_task: 4
    mem_gb: 16
    timeout_min: 480
    max_num_timeout: 3  # a job that runs out of time is queued again
    array_parallelism: 16
