# Confident predictions on a weak view teach a strong one.
defaults:
  - source_only
  - _self_

_target_: uda.methods.FixMatch
name: fixmatch

threshold: 0.95
consistency_weight: 1.0

recipes:  # The views differ at every step, so even a frozen backbone has to see them.
  default: {cache_features: false, batch_norm: separate}
  frozen: {batch_size: 32, max_epochs: 6, steps_per_epoch: 50, crop: random}
