# Every visible GPU, with synchronised batch norm.
accelerator: gpu
devices: auto
