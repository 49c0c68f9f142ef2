# @package _global_
# VisDA-2017: rendered to real.
defaults:
  - override /backbone: resnet101

dataset:
  _target_: uda.data.benchmarks.papers.visda
  name: visda
  root: null
  default_task: train-validation
  tasks: train-validation
