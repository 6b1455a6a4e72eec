"""The two ways of running the decoder's operations."""
