"""What is in a checkpoint: finding it, reading its description and reading its tensors."""
