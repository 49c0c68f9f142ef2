# @package _global_
# VisDA-2017: rendered to real.
defaults:
  - override /backbone: resnet101

dataset:
  _target_: uda.data.benchmarks.papers.visda
  name: visda
  crop: ${recipe:crop,random}
  flip: ${recipe:flip,true}
  root: null
  protocol: closed  # open_set, universal, partial, two_sources
  shared_classes: null
  source_classes: 0
  unknown: ${one_of:${.protocol},open_set,universal}
  default_task: train-validation
  tasks: train-validation
