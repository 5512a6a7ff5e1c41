# @package _global_
# Table 2 of Merchant et al., for one model or several: model.path=base,./tuned
# Its baselines, for the base: once with probe=lexical, and once with control=random_encoder
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      task: pos,dependencies,srl,constituents,entities,coref,spr,relations
      probe: mix,top
