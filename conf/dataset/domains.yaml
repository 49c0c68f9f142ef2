# @package _global_
# Each folder or feature file in dataset.root is a domain.
defaults:
  - override /backbone: dinov2_small

dataset:
  _target_: uda.data.benchmarks.domains.domains
  name: domains
  root: null
  holdout: ${recipe:holdout,0.1}
  freezes_backbone: true
  protocol: closed  # open_set, universal, partial, two_sources
  shared_classes: null
  source_classes: 0
  unknown: ${one_of:${.protocol},open_set,universal}
