# Each target image learns the class of its nearest neighbours in a bank.
defaults:
  - source_only
  - _self_

_target_: uda.methods.ATDOC
name: atdoc

neighbours: 5
pseudo_label_weight: 0.2
label_smoothing: 0.1

recipes:
  default: {batch_norm: separate}
