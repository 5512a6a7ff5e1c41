# @package _global_
# The paper's eight tasks on open corpora, as in docs/scores.md.
# For the random encoder's column, add: probe=top control=random_encoder
defaults:
  - override /data: open

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      task: pos,constituents,dependencies,entities,srl,coref,spr,relations
      probe: mix,top,lexical
