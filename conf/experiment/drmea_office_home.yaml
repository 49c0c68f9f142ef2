# @package _global_
# DRMEA on Office-Home. Settings: `recipes` in method/drmea.yaml.
defaults:
  - override /method: drmea
  - override /dataset: office_home
  - override /backbone: resnet50

experiment_name: drmea_office_home
selection: last

hydra:
  sweeper:
    params:
      task: ${dataset.tasks}
