# @package _global_
# A first look, on the first sentences of each split. full.yaml explains each key.
tasks: [dependencies, relations, entities, srl, tree_distance, tree_depth]
seeds: [0]
mdl_cuts: coarse
mdl_tasks: 2
layerwise_tasks: 0
control_tasks: 0
texts: [wikipedia, ewt]
pool: 2
data:
  limit: 500
