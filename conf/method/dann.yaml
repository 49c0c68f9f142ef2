# Domain-adversarial training, with the Transfer Learning Library's settings.
_target_: uda.methods.DANN
name: dann

ramp_horizon: ${recipe:ramp_horizon}
discriminator_width: ${recipe:discriminator_width,1024}

optimizer: sgd
lr: ${recipe:lr,0.01}
momentum: 0.9
nesterov: true
weight_decay: 0.001
lr_decay: true
lr_decay_rate: ${recipe:lr_decay_rate,0.001}
backbone_lr_scale: 0.1
batch_norm: ${recipe:batch_norm,joint}

recipes:  # ramp_horizon is a share of the run: step 10,000 at these lengths of fine-tuning.
  default: {batch_size: 32, max_epochs: 20, steps_per_epoch: 1000, crop: resized, ramp_horizon: 0.5}
  office_home: {max_epochs: 30, ramp_horizon: 0.3333333333333333}
  visda: {max_epochs: 30, ramp_horizon: 0.3333333333333333, crop: center}
  vit_b16: {batch_size: 24, lr: 0.002}
  short: {max_epochs: 10, steps_per_epoch: 100, lr_decay_rate: 0.02}
  frozen:
    {batch_size: 36, max_epochs: 12, steps_per_epoch: 100, ramp_horizon: 1.0, batch_norm: separate}
  adapter:
    {max_epochs: 10, steps_per_epoch: 100, crop: random, ramp_horizon: 1.0, batch_norm: separate}
  scratch:
    {max_epochs: 10, steps_per_epoch: 100, crop: whole, flip: false, ramp_horizon: 1.0,
     discriminator_width: 256}
