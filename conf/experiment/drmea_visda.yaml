# @package _global_
# DRMEA on VisDA-2017. Settings: `recipes` in method/drmea.yaml.
defaults:
  - override /method: drmea
  - override /dataset: visda
  - override /backbone: resnet101

experiment_name: drmea_visda
selection: last

hydra:
  sweeper:
    params:
      task: ${dataset.tasks}
