"""The transformer, written once against the operations that a backend supplies."""
