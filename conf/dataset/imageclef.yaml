# @package _global_
# ImageCLEF-DA: Caltech-256, ImageNet, Pascal.
defaults:
  - override /backbone: resnet50

dataset:
  _target_: uda.data.benchmarks.papers.imageclef
  name: imageclef
  root: null
  default_task: I-P
  tasks: I-P,P-I,I-C,C-I,C-P,P-C
