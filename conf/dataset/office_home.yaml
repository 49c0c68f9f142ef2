# @package _global_
# Office-Home: Art, Clipart, Product, Real World.
defaults:
  - override /backbone: resnet50

dataset:
  _target_: uda.data.benchmarks.papers.office_home
  name: office_home
  root: null
  default_task: Ar-Cl
  tasks: Ar-Cl,Ar-Pr,Ar-Rw,Cl-Ar,Cl-Pr,Cl-Rw,Pr-Ar,Pr-Cl,Pr-Rw,Rw-Ar,Rw-Cl,Rw-Pr
