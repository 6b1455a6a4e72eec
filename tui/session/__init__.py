"""The state behind the screen, with no widget in it."""
