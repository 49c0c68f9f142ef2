# The vision tower of SigLIP's ViT-B/16.
label: siglip_base
library: huggingface
name: google/siglip-base-patch16-224
