# @package _global_
# Office-31 on cached features: minutes on a CPU.
defaults:
  - override /dataset: office31
  - override /backbone: resnet50_a1

experiment_name: office31_frozen
selection: last

backbone:
  frozen: true

hydra:
  sweeper:
    params:
      task: ${dataset.tasks}
