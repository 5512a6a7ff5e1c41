# @package _global_
# Figure 6 of Merchant et al. A ratio of codelengths gets its interval from the seeds.
defaults:
  - override /mdl: voita

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      task: pos,dependencies,srl,constituents,entities,coref,spr,relations
      seed: 0,1,2
