# The closed-form recipe of `uda adapt`. Asked for what only training can do, it is self-training.
defaults:
  - self_training
  - _self_

name: recipe
