"""A released command, which lives in `uda.reports.dashboard`."""

from uda.reports.dashboard import dashboard, main

__all__ = ["dashboard"]

if __name__ == "__main__":
    main()
