"""Tool calls: how each family writes one, how it is read, and how it is constrained."""
