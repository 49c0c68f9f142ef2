# @package _global_
# Office-Caltech: the ten classes that Office-31 and Caltech-256 share.
defaults:
  - override /backbone: resnet50

dataset:
  _target_: uda.data.benchmarks.domains.domains
  name: office_caltech
  root: null
  crop: ${recipe:crop,random}
  flip: ${recipe:flip,true}
  histograms: if_whole  # Its SURF files are counts, and its DeCAF files are not.
  title: Office-Caltech
  page: https://github.com/jindongwang/transferlearning/blob/master/data/dataset.md
  domains:
    A: {names: [amazon], images: 958}
    C: {names: [caltech, caltech10], images: 1123}
    D: {names: [dslr], images: 157}
    W: {names: [webcam], images: 295}
  protocol: closed  # open_set, universal, partial, two_sources
  shared_classes: null
  source_classes: 0
  unknown: ${one_of:${.protocol},open_set,universal}
