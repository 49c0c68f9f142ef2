# submitit on this machine: each run as Slurm would start it, all of them at once.
defaults:
  - submitit_local
  - _self_

timeout_min: 720
