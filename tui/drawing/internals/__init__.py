"""Pictures of what is inside the model."""
