"""The one generation loop, and what feeds it."""
