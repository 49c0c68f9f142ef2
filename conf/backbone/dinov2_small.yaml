# DINOv2's ViT-S/14.
label: dinov2_small
library: huggingface
name: facebook/dinov2-small
