# Two processes on the CPU, to try the distributed path without GPUs.
accelerator: cpu
devices: 2
