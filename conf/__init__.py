"""The Hydra config groups, installed as the package `uda.conf`."""
