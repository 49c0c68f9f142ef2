# No adaptation, on DANN's optimiser and lengths.
_target_: uda.methods.SourceOnly
name: source_only

optimizer: sgd
lr: ${recipe:lr,0.01}
momentum: 0.9
nesterov: true
weight_decay: 0.001
lr_decay: true
lr_decay_rate: ${recipe:lr_decay_rate,0.001}
backbone_lr_scale: 0.1
batch_norm: ${recipe:batch_norm,joint}

recipes:
  default: {batch_size: 32, max_epochs: 20, steps_per_epoch: 1000, crop: resized}
  office_home: {max_epochs: 30}
  visda: {max_epochs: 30, crop: center}
  vit_b16: {batch_size: 24, lr: 0.002}
  short: {max_epochs: 5, steps_per_epoch: 100, lr_decay_rate: 0.04}
  frozen: {batch_size: 36, max_epochs: 12, steps_per_epoch: 100}
  adapter: {batch_size: 32, max_epochs: 10, steps_per_epoch: 100, crop: random}
  scratch: {max_epochs: 10, steps_per_epoch: 100, crop: whole, flip: false}
