"""The whole-domain pass, and what is measured on it."""
