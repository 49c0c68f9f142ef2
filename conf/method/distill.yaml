# A network learns from the run that `teacher` names. `uda distill` sets that, and the dataset.
_target_: uda.methods.Distill
name: distill

feature_weight: 4.0

optimizer: adamw
lr: 0.001
weight_decay: 0.05
lr_schedule: cosine
lr_warmup: 0.05
backbone_lr_scale: 1.0

recipes:  # With no steps_per_epoch, the length follows from the number of images.
  default: {batch_size: 32, max_epochs: 2, holdout: 0, crop: zoomed}
