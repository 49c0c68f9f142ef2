# The moving average of a network teaches it, on another view of each target image.
defaults:
  - source_only
  - _self_

_target_: uda.methods.MeanTeacher
name: mean_teacher

teacher_decay: 0.99
threshold: 0.9
consistency_weight: 3.0
balance_weight: 0.01
dropout: 0.5

recipes:
  default: {batch_norm: separate}
