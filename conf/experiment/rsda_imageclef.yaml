# @package _global_
# RSDA on ImageCLEF-DA, in the authors' stages. Settings: `recipes` in method/rsda.yaml.
defaults:
  - override /method: rsda
  - override /dataset: imageclef
  - override /backbone: resnet50

experiment_name: rsda_imageclef
selection: last
rsda_schedule: staged

hydra:
  sweeper:
    params:
      task: ${dataset.tasks}
