# As SHOT, but on the target neighbours attract, and the rest of the batch disperses.
defaults:
  - source_only
  - _self_

_target_: uda.methods.AaD
name: aad

source_share: 0.5
label_smoothing: 0.1
neighbours: 3
decay: 2.0
