# @package _global_
# DomainNet: adapts on the train lists, and scores on the target's test list.
defaults:
  - override /backbone: resnet101

dataset:
  _target_: uda.data.benchmarks.domains.domains
  name: domainnet
  root: null
  crop: ${recipe:crop,random}
  flip: ${recipe:flip,true}
  title: DomainNet
  page: http://ai.bu.edu/M3SDA/
  domains:
    clp: {names: [clipart]}
    "inf": {names: [infograph]}
    pnt: {names: [painting]}
    qdr: {names: [quickdraw]}
    rel: {names: [real]}
    skt: {names: [sketch]}
  train_lists: ["../{}_train.txt", "../image_list/{}_train.txt"]
  test_lists: ["../{}_test.txt", "../image_list/{}_test.txt"]
  protocol: closed  # open_set, universal, partial, two_sources
  shared_classes: null
  source_classes: 0
  unknown: ${one_of:${.protocol},open_set,universal}
