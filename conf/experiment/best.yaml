# @package _global_
# The default for your own images: the recipe on two backbones.
defaults:
  - override /method: recipe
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
  holdout: 0  # From here on, for a method that is trained in place of the recipe.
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
