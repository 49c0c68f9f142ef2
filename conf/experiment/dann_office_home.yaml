# @package _global_
# DANN on Office-Home. Settings: `recipes` in method/dann.yaml.
defaults:
  - override /method: dann
  - override /dataset: office_home
  - override /backbone: resnet50

experiment_name: dann_office_home
selection: last

hydra:
  sweeper:
    params:
      task: ${dataset.tasks}
