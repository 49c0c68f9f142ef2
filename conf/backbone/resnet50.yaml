# The papers' ResNet-50.
label: resnet50
library: torchvision
name: resnet50.IMAGENET1K_V1
