# @package _global_
# DANN on Office-31. Settings: `recipes` in method/dann.yaml.
defaults:
  - override /method: dann
  - override /dataset: office31
  - override /backbone: resnet50

experiment_name: dann_office31
selection: last

hydra:
  sweeper:
    params:
      task: ${dataset.tasks}
