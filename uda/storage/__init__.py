"""Files on disk: atomic writes, a run's files, checkpoints, CSV, and older formats."""
