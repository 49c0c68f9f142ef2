# @package _global_
# The most accurate recipe for your own images: two backbones, weighed without target labels.
defaults:
  - override /method: self_training
  - override /dataset: custom
  - override /backbone: dinov2_siglip

experiment_name: best
selection: last
estimate: true
recipe: best

backbone:
  frozen: true

dataset:
  crop: whole
  holdout: 0
  batch_size: 128
  steps_per_epoch: 150

trainer:
  max_epochs: 2

method:
  lr: 0.03

hydra:
  sweeper:
    params:
      task: ${dataset.tasks}
