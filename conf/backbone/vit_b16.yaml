# ViT-B/16, trained on ImageNet-21k and then on ImageNet. Methods fine-tune it by their vit_b16 block.
label: vit_b16
library: timm
name: vit_base_patch16_224.augreg2_in21k_ft_in1k
