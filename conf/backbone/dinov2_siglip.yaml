# DINOv2-small and SigLIP-base, each on the whole image.
label: dinov2_siglip
library: huggingface
name: facebook/dinov2-small
image_size: 140  # DINOv2 loses nothing by it. 224 is its full size.
second:
  library: huggingface
  name: google/siglip-base-patch16-224
  weights: null
  image_size: 224
