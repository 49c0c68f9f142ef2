# DANN on a sphere, with a robust pseudo-label loss and entropy.
_target_: uda.methods.RSDA
name: rsda

sphere: true
robust: true
entropy: true
entropy_weight: ${recipe:entropy_weight}
radius: ${recipe:radius,null}  # null: the bound of Eq. 8
discriminator_width: ${recipe:discriminator_width,1024}
dropout: 0.5
pi_cap: 0.5

schedule: ${recipe:schedule,${oc.select:rsda_schedule,per_epoch}}
warmup: 0.3333333333333333
ramp_horizon: 1.0
first_phase_steps: ${recipe:first_phase_steps}
stages: ${recipe:stages}
stage_steps: ${recipe:stage_steps}
stage_lr: ${recipe:stage_lr,null}

optimizer: sgd
lr: ${recipe:lr,0.01}
momentum: 0.9
nesterov: true
weight_decay: 0.001
lr_decay: true
lr_decay_rate: ${recipe:lr_decay_rate,0.001}
backbone_lr_scale: 0.1
batch_norm: ${recipe:batch_norm,separate}

recipes:  # Fine-tuning lasts as long as the first phase and the stages together.
  default:
    {batch_size: 36, max_epochs: 90, steps_per_epoch: 100, entropy_weight: 1.0,
     first_phase_steps: 4000, stages: 5, stage_steps: 1000}
  office_home:
    {max_epochs: 75, steps_per_epoch: 200, entropy_weight: 0.1, radius: 20.0,
     first_phase_steps: 5000, stage_steps: 2000}
  visda:
    {batch_size: 64, max_epochs: 28, steps_per_epoch: 2500,
     first_phase_steps: 20000, stages: 10, stage_steps: 5000, stage_lr: 0.003}
  vit_b16: {batch_size: 24, lr: 0.002}
  short: {max_epochs: 18, lr_decay_rate: 0.005}
  frozen: {max_epochs: 12, entropy_weight: 0.1}
  adapter: {batch_size: 32, max_epochs: 10, entropy_weight: 0.1, schedule: per_epoch}
  scratch: {batch_size: 32, max_epochs: 10, crop: whole, flip: false, discriminator_width: 256}
