# MobileNetV3-Large, which `uda distill` trains.
label: mobilenet_v3
library: timm
name: mobilenetv3_large_100.ra_in1k
image_size: 160
