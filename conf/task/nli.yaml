# @package _global_
# Whether one sentence entails or contradicts another.
defaults:
  - override /head: logistic

task:
  name: nli
  metric: accuracy
