# @package _global_
# MNIST, USPS and SVHN.
defaults:
  - override /backbone: small_cnn

dataset:
  _target_: uda.data.benchmarks.digits.digits
  name: digits
  root: null
  default_task: M-U
  tasks: M-U,M-S,U-M,U-S,S-M,S-U
  download: false
