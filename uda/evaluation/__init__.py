"""The whole-domain pass, and what is measured, tabled and drawn from it."""
