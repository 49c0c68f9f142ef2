"""A run's settings: composing them, checking them, and the identity that they give."""
