"""What the person sees and does: the app, the command line, settings and stored conversations."""
