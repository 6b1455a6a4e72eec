"""From logits to a choice of token."""
