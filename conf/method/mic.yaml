# SDAT, and a moving average that teaches masked target images.
defaults:
  - sdat
  - _self_

_target_: uda.methods.MIC
name: mic

teacher_decay: 0.9
mask_ratio: 0.7
grid: 4
distort: true

recipes:  # The masks differ at every step, so even a frozen backbone has to see them.
  default: {cache_features: false}
  frozen: {batch_size: 32, max_epochs: 6, steps_per_epoch: 50, crop: random}
