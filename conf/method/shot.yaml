# Learn from the source, then adapt to the target alone. Given a model, only the latter.
defaults:
  - source_only
  - _self_

_target_: uda.methods.SHOT
name: shot

source_share: 0.5
label_smoothing: 0.1
pseudo_label_weight: 0.3
