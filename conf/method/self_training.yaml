# Label the target from the source's class centres, then train on both. Made for a frozen backbone.
defaults:
  - source_only
  - _self_

_target_: uda.methods.SelfTraining
name: self_training

target_weight: 1.0
rounds: ${recipe:rounds,10}
kernel_rounds: 5
components: 256
shrinkage: 0.5

recipes:
  best: {rounds: 6}
  frozen: {compare_with_source_only: true}
