"""The only writer of the app's state. It has no widget in it, and runs without a screen."""
