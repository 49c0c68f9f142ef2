# Class structure and Grassmann alignment on two manifold layers.
_target_: uda.methods.DRMEA
name: drmea

structure_weight: 10.0
alignment_weight: 5000.0
top_k: 1
rank: null  # null: the batch size less one
intra_start: 0.3
intra_scale: per_class  # or printed: Eq. 3 as it stands, not divided by the number of classes
widths: [1024, 512]

optimizer: ${recipe:optimizer}
lr: ${recipe:lr}
momentum: 0.9
nesterov: false
weight_decay: ${recipe:weight_decay}
lr_decay: ${recipe:lr_decay}
lr_decay_rate: ${recipe:lr_decay_rate,0.001}
backbone_lr_scale: 0.1
batch_norm: ${recipe:batch_norm,separate}

recipes:
  default:
    {batch_size: 50, max_epochs: 50, epoch_over: smaller, crop: whole,
     optimizer: adam, lr: 0.0002, weight_decay: 0.01, lr_decay: false}
  visda: {batch_size: 32, optimizer: sgd, lr: 0.003, weight_decay: 0.0005, lr_decay: true}
  frozen: {max_epochs: 20, steps_per_epoch: 30, crop: center}
  adapter: {batch_size: 32, max_epochs: 20, steps_per_epoch: 30}
  scratch: {batch_size: 32, max_epochs: 10, steps_per_epoch: 100, flip: false}
