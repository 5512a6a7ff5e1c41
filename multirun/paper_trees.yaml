# @package _global_
# Merchant et al.'s structural probes, on every layer.
defaults:
  - override /probe: layerwise

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      task: tree_distance,tree_depth
