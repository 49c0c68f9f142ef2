# Margin disparity discrepancy, on source only's optimiser and lengths.
defaults:
  - source_only
  - _self_

_target_: uda.methods.MDD
name: mdd

margin: 4.0
reversal: 0.1
ramp_horizon: 1.0
classifier_width: 1024

recipes:
  frozen: {batch_norm: separate}
  adapter: {batch_norm: separate}
