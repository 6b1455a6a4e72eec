"""Readers for the kinds of file that weights come in."""
