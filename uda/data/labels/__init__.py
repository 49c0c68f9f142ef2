"""Class names: their spellings, their maps, and the user's answers."""
