# @package _global_
# Hewitt and Manning's probe: the squared norm of a projected word matches its depth.
defaults:
  - override /head: linear
  - override /pooler: mean
  - override /recipe: fast_tree

task:
  name: tree_depth
  rank: 128
  punctuation: upos  # or xpos, for the reference's list of Penn tags
