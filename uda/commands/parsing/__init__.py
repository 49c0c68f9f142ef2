"""From what is typed to settings, and the text of --help."""
