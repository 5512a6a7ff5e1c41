# @package _global_
# Whether a review is positive. Each has an edited twin with the other label.
defaults:
  - override /head: logistic

task:
  name: sentiment
