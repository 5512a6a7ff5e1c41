# @package _global_
# Hewitt and Manning's probe: squared distances between projected words match those in the tree.
defaults:
  - override /head: linear
  - override /pooler: mean
  - override /recipe: fast_tree

task:
  name: tree_distance
  rank: 128
  punctuation: upos  # or xpos, for the reference's list of Penn tags
