# CDAN with MCC, whose gradient is taken a little uphill of the task's loss.
defaults:
  - cdan
  - _self_

_target_: uda.methods.SDAT
name: sdat

entropy_conditioning: false
rho: 0.02
temperature: 2.0
