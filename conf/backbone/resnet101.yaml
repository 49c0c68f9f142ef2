# The papers' ResNet-101.
label: resnet101
library: torchvision
name: resnet101.IMAGENET1K_V1
