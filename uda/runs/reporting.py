"""Released names, which live in `uda.reports.writing`."""

from uda.reports.writing import compare_features, figures_of, write_report

__all__ = ["compare_features", "figures_of", "write_report"]
