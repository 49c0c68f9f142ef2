# @package _global_
# Your own images: folders, list files or CSV files.
defaults:
  - override /backbone: dinov2_small

dataset:
  _target_: uda.data.custom.custom
  name: custom
  source: null
  target: null
  holdout: 0.1
  freezes_backbone: true
  lists:  # Where a list's paths start, and which rows of a CSV file to take.
    source: {root: null, domain: null, split: null}
    target: {root: null, domain: null, split: null}
    target_labelled: {root: null, domain: null, split: null}
    target_test: {root: null, domain: null, split: null}
