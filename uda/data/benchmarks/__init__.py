"""Public datasets, read as their archives unpack."""
