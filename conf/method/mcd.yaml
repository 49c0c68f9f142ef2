# Two classifiers that learn to disagree on the target, and features that undo it.
defaults:
  - source_only
  - _self_

_target_: uda.methods.MCD
name: mcd

generator_steps: 4
discrepancy_weight: 1.0
balance_weight: 0.01
classifier_width: 256

recipes:
  frozen: {batch_norm: separate}
  adapter: {batch_norm: separate}
