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
  lists:  # How to read each domain, where it differs from the others.
    source: &reading
      root: null
      domain: null
      split: null
      path_column: null
      label_column: null
      class_level: null
      include: null
      exclude: null
    target: *reading
    target_labelled: *reading
    target_test: *reading
