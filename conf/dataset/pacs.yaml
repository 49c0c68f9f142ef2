# @package _global_
# PACS: photo, art painting, cartoon, sketch.
defaults:
  - override /backbone: resnet50

dataset:
  _target_: uda.data.benchmarks.domains.domains
  name: pacs
  root: null
  crop: ${recipe:crop,random}
  flip: ${recipe:flip,true}
  title: PACS
  page: https://arxiv.org/abs/1710.03077
  domains:
    P: {names: [photo], images: 1670}
    A: {names: [art_painting], images: 2048}
    C: {names: [cartoon], images: 2344}
    S: {names: [sketch], images: 3929}
  protocol: closed  # open_set, universal, partial, two_sources
  shared_classes: null
  source_classes: 0
  unknown: ${one_of:${.protocol},open_set,universal}
