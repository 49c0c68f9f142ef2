# @package _global_
# DANN on ImageCLEF-DA. Settings: `recipes` in method/dann.yaml.
defaults:
  - override /method: dann
  - override /dataset: imageclef
  - override /backbone: resnet50

experiment_name: dann_imageclef
selection: last

hydra:
  sweeper:
    params:
      task: ${dataset.tasks}
