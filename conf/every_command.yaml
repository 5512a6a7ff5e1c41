defaults:
  - override /hydra/job_logging: none
  - override /hydra/hydra_logging: none
  - override /hydra/help: any_command

# A run's record is its only output, so Hydra gets no folder of its own, except for a sweep.
hydra:
  run:
    dir: .
  sweep:
    dir: ${output_dir}/sweeps/${now:%Y-%m-%d_%H-%M-%S_%f}
    subdir: .
  output_subdir: null
  callbacks:
    sweep_folder:
      _target_: probing.cli.sweeps.SweepFolder
