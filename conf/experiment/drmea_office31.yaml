# @package _global_
# DRMEA on Office-31. Settings: `recipes` in method/drmea.yaml.
defaults:
  - override /method: drmea
  - override /dataset: office31
  - override /backbone: resnet50

experiment_name: drmea_office31
selection: last

hydra:
  sweeper:
    params:
      task: ${dataset.tasks}
