# Also keep the epoch with the best label-free score, under the run's checkpoints/kept.
model_checkpoint:
  _target_: lightning.pytorch.callbacks.ModelCheckpoint
  monitor: cluster_ami
  mode: max
