"""From a model's configuration to its `ModelSpec` and the names of its tensors."""
