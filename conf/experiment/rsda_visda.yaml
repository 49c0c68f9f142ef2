# @package _global_
# RSDA on VisDA-2017, in the authors' stages. Settings: `recipes` in method/rsda.yaml.
defaults:
  - override /method: rsda
  - override /dataset: visda
  - override /backbone: resnet50

experiment_name: rsda_visda
selection: last
rsda_schedule: staged

hydra:
  sweeper:
    params:
      task: ${dataset.tasks}
