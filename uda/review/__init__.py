"""Teaching and checking a finished run, in a page that is served to this machine alone."""
