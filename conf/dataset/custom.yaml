# @package _global_
# Your own images: folders, list files or CSV files.
defaults:
  - override /backbone: dinov2_small

dataset:
  _target_: uda.data.custom.custom
  name: custom
  source: null
  target: null
  holdout: ${recipe:holdout,0.1}
  freezes_backbone: true
  # How to read one domain: root, domain, split, path_column, label_column, sheet, and any of
  # class_level, include, exclude, labels_as_written and encoding where it differs from the others.
  lists:
    source: {}
    target: {}
    target_labelled: {}
    target_test: {}
