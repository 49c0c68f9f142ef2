# The joint discrepancy of features and predictions, on source only's optimiser and lengths.
defaults:
  - source_only
  - _self_

_target_: uda.methods.JAN
name: jan

mmd_weight: 1.0
ramp_horizon: 1.0
