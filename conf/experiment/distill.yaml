# @package _global_
# What `uda distill` runs.
defaults:
  - override /method: distill
  - override /dataset: custom
  - override /backbone: mobilenet_v3

experiment_name: distill
report: true

backbone:
  frozen: false

dataset:
  crop: ${recipe:crop}
