"""The views into the model."""
