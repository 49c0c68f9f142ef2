# The maximum mean discrepancy of the features, on source only's optimiser and lengths.
defaults:
  - source_only
  - _self_

_target_: uda.methods.DAN
name: dan

mmd_weight: 1.0
