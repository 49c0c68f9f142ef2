# @package _global_
# RSDA on Office-31, in the authors' stages. Settings: `recipes` in method/rsda.yaml.
defaults:
  - override /method: rsda
  - override /dataset: office31
  - override /backbone: resnet50

experiment_name: rsda_office31
selection: last
rsda_schedule: staged

hydra:
  sweeper:
    params:
      task: ${dataset.tasks}
