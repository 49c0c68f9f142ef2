# RSDA with MSTN's centroid alignment.
defaults:
  - rsda
  - _self_

_target_: uda.methods.RSDAMSTN
name: rsda_mstn

centroid_share: 0.3
