# DINOv2-small on the centre of the image, and SigLIP-base on the whole of it, each at 224 pixels.
label: dinov2_siglip
library: huggingface
name: facebook/dinov2-small
image_size: 256
second:
  library: huggingface
  name: google/siglip-base-patch16-224
  weights: null
