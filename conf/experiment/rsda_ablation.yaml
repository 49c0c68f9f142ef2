# @package _global_
# With -m, RSDA's switches in every combination. Add dataset=imageclef or office_home for those.
defaults:
  - override /method: rsda
  - override /dataset: office31

experiment_name: rsda_ablation
selection: last
rsda_schedule: staged

hydra:
  sweeper:
    params:
      task: ${dataset.tasks}
      method.sphere: false,true
      method.robust: false,true
      method.entropy: false,true
