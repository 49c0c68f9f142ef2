# @package _global_
# Office-31: amazon, dslr, webcam.
defaults:
  - override /backbone: resnet50

dataset:
  _target_: uda.data.benchmarks.papers.office31
  name: office31
  crop: ${recipe:crop,random}
  flip: ${recipe:flip,true}
  root: null
  protocol: closed  # open_set, universal, partial, two_sources
  unknown: ${one_of:${.protocol},open_set,universal}
  default_task: A-W
  tasks: A-W,A-D,D-A,W-A,D-W,W-D
