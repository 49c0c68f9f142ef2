# Stop once a label-free score has not risen for three epochs.
early_stopping:
  _target_: lightning.pytorch.callbacks.EarlyStopping
  monitor: cluster_ami
  mode: max
  patience: 3
