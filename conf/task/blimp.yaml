# @package _global_
# Which sentence of a minimal pair is grammatical.
defaults:
  - override /head: logistic

task:
  name: blimp
  paradigm: null  # one of BLiMP's, or all 13 together
  metric: pair_accuracy
