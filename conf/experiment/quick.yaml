# @package _global_
# The recipe on one small backbone: faster than best, and less accurate.
defaults:
  - override /method: recipe
  - override /dataset: custom
  - override /backbone: dinov2_small

experiment_name: quick
selection: last
estimate: true

backbone:
  # A method trains a network that has learnt nothing yet.
  frozen: ${any:${.pretrained},${.weights},${one_of:${method.name},recipe}}

hydra:
  sweeper:
    params:
      task: ${dataset.tasks}
