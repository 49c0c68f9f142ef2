# Any torchvision classifier: backbone.name=resnet34, or resnet50.IMAGENET1K_V2.
label: ${.name}
library: torchvision
name: ???
