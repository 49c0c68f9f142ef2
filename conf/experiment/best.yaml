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
  # A method trains a network that has learnt nothing yet.
  frozen: ${any:${.pretrained},${.weights},${one_of:${method.name},recipe}}

dataset:
  crop: whole
  holdout: 0
  batch_size: ${if_trained:128}
  steps_per_epoch: ${if_trained:150}

trainer:
  max_epochs: ${if_trained:2}

method:
  lr: ${if_trained:0.03}

hydra:
  sweeper:
    params:
      task: ${dataset.tasks}
