"""The processes that commands work in: jobs, sweeps, ranks, and their start-up."""
