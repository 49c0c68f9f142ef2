# Three convolutions, trained from scratch.
label: small_cnn
library: python
name: uda.networks.small_cnn.SmallCNN
pretrained: false
frozen: false
image_size: 32
