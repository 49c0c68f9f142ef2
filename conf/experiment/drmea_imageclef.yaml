# @package _global_
# DRMEA on ImageCLEF-DA. Settings: `recipes` in method/drmea.yaml.
defaults:
  - override /method: drmea
  - override /dataset: imageclef
  - override /backbone: resnet50

experiment_name: drmea_imageclef
selection: last

hydra:
  sweeper:
    params:
      task: ${dataset.tasks}
