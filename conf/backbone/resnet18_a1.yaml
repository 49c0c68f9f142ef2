# timm's ResNet-18, small enough to fine-tune on a CPU.
label: resnet18_a1
library: timm
name: resnet18.a1_in1k
