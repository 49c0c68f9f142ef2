"""A released name, which lives in `uda.inference.exporting`."""

from uda.inference.exporting import export

__all__ = ["export"]
