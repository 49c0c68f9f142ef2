# Minimum class confusion, on DANN's optimiser and lengths.
defaults:
  - source_only
  - _self_

_target_: uda.methods.MCC
name: mcc

temperature: 2.5
confusion_weight: 1.0

recipes:
  frozen: {batch_norm: separate}
  adapter: {batch_norm: separate}
