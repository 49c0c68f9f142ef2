# @package _global_
# Handwritten digits, and a synthetic shift of them. Needs no download.
defaults:
  - override /backbone: small_cnn

dataset:
  _target_: uda.data.demo.demo
  name: demo
  crop: ${recipe:crop,random}
  flip: ${recipe:flip,true}
  default_task: digits-blended
  tasks: digits-blended
  image_size: 16
