"""One run from settings to a finished folder, and the Python API."""
