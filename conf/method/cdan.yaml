# DANN conditioned on the predictions, on DANN's optimiser and lengths.
defaults:
  - dann
  - _self_

_target_: uda.methods.CDAN
name: cdan

entropy_conditioning: true
