# @package _global_
# dataset=visda
defaults:
  - override /backbone: resnet50

experiment_name: drmea_method=rsda
selection: last
DRMEA on VisDA-2017. Settings: `recipes` in method/drmea.yaml.
hydra:
  sweeper:
    params:
      task: ${dataset.tasks}
method=drmea dataset=method=rsda dataset=visda backbone=resnet50 backbone=resnet101