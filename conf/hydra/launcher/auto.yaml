# The default: a job for each GPU, or on a CPU a frozen job for each core, as memory allows.
defaults:
  - parallel
  - _self_

n_jobs: 0  # Any other number is taken as it is.
