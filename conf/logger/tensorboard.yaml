# TensorBoard, beside metrics.csv: tensorboard --logdir runs
name: tensorboard
