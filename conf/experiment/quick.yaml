# @package _global_
# The recommended recipe for your own images: minutes on a CPU, with no target labels.
defaults:
  - override /method: self_training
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
