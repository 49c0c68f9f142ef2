# @package _global_
# Office-Home: Art, Clipart, Product, Real World.
defaults:
  - override /backbone: resnet50

dataset:
  _target_: uda.data.benchmarks.papers.office_home
  name: office_home
  crop: ${recipe:crop,random}
  flip: ${recipe:flip,true}
  root: null
  protocol: closed  # open_set, universal, partial, two_sources
  shared_classes: null
  source_classes: 0
  unknown: ${one_of:${.protocol},open_set,universal}
  default_task: Ar-Cl
  tasks: Ar-Cl,Ar-Pr,Ar-Rw,Cl-Ar,Cl-Pr,Cl-Rw,Pr-Ar,Pr-Cl,Pr-Rw,Rw-Ar,Rw-Cl,Rw-Pr
