"""Conversations as trees, and how they are stored, exported and imported."""
