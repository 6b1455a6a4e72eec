"""Guessing the next few tokens, so that one pass over the weights can check them all."""
