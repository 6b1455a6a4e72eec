"""One token's way through the model. Every figure and claim comes from its pass or its spec."""
