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
  frozen: true

hydra:
  sweeper:
    params:
      task: ${dataset.tasks}
