"""From domains to the paired batches of a training step."""
