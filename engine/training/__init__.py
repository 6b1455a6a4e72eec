"""Training a small model from a text file, with the same decoder."""
