# @package _global_
# DANN on VisDA-2017. Settings: `recipes` in method/dann.yaml.
defaults:
  - override /method: dann
  - override /dataset: visda
  - override /backbone: resnet101

experiment_name: dann_visda
selection: last

hydra:
  sweeper:
    params:
      task: ${dataset.tasks}
