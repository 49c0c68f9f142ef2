# @package _global_
# ImageCLEF-DA: Caltech-256, ImageNet, Pascal.
defaults:
  - override /backbone: resnet50

dataset:
  _target_: uda.data.benchmarks.papers.imageclef
  name: imageclef
  crop: ${recipe:crop,random}
  flip: ${recipe:flip,true}
  root: null
  protocol: closed  # open_set, universal, partial, two_sources
  shared_classes: null
  source_classes: 0
  unknown: ${one_of:${.protocol},open_set,universal}
  default_task: I-P
  tasks: I-P,P-I,I-C,C-I,C-P,P-C
