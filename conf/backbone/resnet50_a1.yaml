# timm's ResNet-50, whose accuracies are not the papers'.
label: resnet50_a1
library: timm
name: resnet50.a1_in1k
