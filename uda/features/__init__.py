"""A frozen backbone's features: their cache and their precision."""
