"""Training with the same decoder: a small model from nothing, or a LoRA adapter for any model."""
