"""Data in, lines of styled text out. Shared by the app and the command line."""
