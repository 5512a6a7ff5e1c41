# @package hydra
# A run's record is its only output, so Hydra gets no folder of its own, except for a sweep.
run:
  dir: .
sweep:
  dir: ${output_dir}/sweeps/${now:%Y-%m-%d_%H-%M-%S_%f}
  subdir: .
output_subdir: null
callbacks:
  sweep_folder:
    _target_: probing.cli.sweeps.SweepFolder
