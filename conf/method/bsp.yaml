# DANN with a penalty on each batch's largest singular value.
defaults:
  - dann
  - _self_

_target_: uda.methods.BSP
name: bsp

spectral_weight: 0.0001
