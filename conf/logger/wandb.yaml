# Weights & Biases, beside metrics.csv. Offline when there is no account.
name: wandb
project: uda
entity: null
offline: false
