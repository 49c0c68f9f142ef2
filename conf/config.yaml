defaults:
  - _self_
  - method: rsda
  - backbone: small_cnn  # Before dataset, which may choose another.
  - dataset: demo
  - trainer: auto
  - callbacks: none
  - logger: csv
  - experiment: null
  - override hydra/launcher: auto

format_version: 4
task: ${dataset.default_task}
seed: 0
selection: last
objective: cluster_ami  # The label-free score that a job returns to Hydra's sweeper.
save_model: true
compare_with_source_only: ${recipe:compare_with_source_only,false}
embedding: auto  # How cached features are computed: float32, bf16 or float16.
estimate: false
report: ${estimate}
second_opinion:  # For the verdict of a run that has one backbone.
  library: timm
  name: resnet18.a1_in1k
  weights: null
  image_size: 160
experiment_name: ${dataset.name}

runs_root: runs
run_dir: null
ckpt_path: null
start_from: null  # Another run's model.
teacher: null  # The run that method=distill learns from.
follows: null  # A run whose record of answers this one inherits.
trust: []  # What that model may import or download, beyond what uda ships.
cache_dir: null  # ~/.cache/uda
cache_limit_gb: 50

# ${recipe:x} is x from the block of the method's `recipes` that suits the backbone and dataset.
dataset:
  batch_size: ${recipe:batch_size}
  steps_per_epoch: ${recipe:steps_per_epoch,null}
  epoch_over: ${recipe:epoch_over,larger}
  crop: whole  # A benchmark takes its papers' crop and flip from the method.
  flip: false
  augment: null  # A torchvision v2 transform, by _target_.
  image_size: ${backbone.image_size}
  holdout: 0
  group_column: null  # Of the source's table, such as the patient. Each stays on one side of that.
  target_test: null
  target_labelled: null
  target_further: null  # More unlabelled images, for method=distill.
  classes: null  # Their names, or a text file of them, in place of a source or beside it.
  prompt: null  # The sentence that a name is put in; by default, a photo of {}
  class_map: null
  unknown: null  # true searches for images of no class; false refuses answers that add a class
  sample: null  # At most this many images of each domain.
  balance: false  # A trained method draws the source's classes equally often.
  skip_unreadable: false
  include: null
  exclude: null
  class_level: null  # first, last or a number
  labels_as_written: false
  bands: null
  pixel_range: null
  histograms: null  # true reads feature files as counts; by default, as a model to start from does
  num_workers: 0
  default_task: null
  tasks: "null"

backbone:
  pretrained: true
  frozen: ${oc.select:dataset.freezes_backbone,false}
  cache_features: ${recipe:cache_features,true}  # Only a frozen backbone's can be.
  adapter: null  # lora, which unfreezes the backbone
  adapter_rank: 8
  weights: null
  image_size: 224
  others: []  # Further members of the committee, each like second_opinion.

trainer:  # Any other argument of lightning.Trainer may be added.
  max_epochs: ${recipe:max_epochs}
  max_steps: null
  precision: auto
  devices: 1
  num_nodes: 1
  compile: auto  # For long fine-tuning on one GPU; or true, or false.
  log_every_n_steps: 10
  checkpoint_minutes: 10
