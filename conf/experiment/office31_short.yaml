# @package _global_
# The papers' fine-tuning on Office-31, at a length that a CPU finishes in hours. Only the length is
# cut, and each schedule shrinks with it. Settings: `recipes.short` in the method's file.
defaults:
  - override /dataset: office31
  - override /backbone: resnet50

experiment_name: office31_short
selection: last
recipe: short
rsda_schedule: staged
