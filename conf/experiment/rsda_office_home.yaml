# @package _global_
# RSDA on Office-Home, in the authors' stages. Settings: `recipes` in method/rsda.yaml.
defaults:
  - override /method: rsda
  - override /dataset: office_home
  - override /backbone: resnet50

experiment_name: rsda_office_home
selection: last
rsda_schedule: staged

hydra:
  sweeper:
    params:
      task: ${dataset.tasks}
