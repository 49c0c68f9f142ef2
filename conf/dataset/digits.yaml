# @package _global_
# MNIST, USPS and SVHN.
defaults:
  - override /backbone: small_cnn

dataset:
  _target_: uda.data.benchmarks.digits.digits
  name: digits
  crop: ${recipe:crop,random}
  flip: ${recipe:flip,true}
  root: null
  default_task: M-U
  tasks: M-U,M-S,U-M,U-S,S-M,S-U
  download: false
