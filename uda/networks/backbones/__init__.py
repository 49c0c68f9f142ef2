"""Pretrained feature extractors: their libraries, weights, adapters and engines."""
