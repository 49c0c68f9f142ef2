# joblib: several runs at a time on this machine.
defaults:
  - joblib
  - _self_

n_jobs: 2
batch_size: 1
