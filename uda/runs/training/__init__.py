"""Training a method with Lightning."""
