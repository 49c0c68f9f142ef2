# @package _global_
# With -m, DRMEA with and without each loss. Add dataset=office_home or visda for those.
defaults:
  - override /method: drmea
  - override /dataset: imageclef

experiment_name: drmea_ablation
selection: last

hydra:
  sweeper:
    params:
      task: ${dataset.tasks}
      method.structure_weight: 0,10
      method.alignment_weight: 0,5000
