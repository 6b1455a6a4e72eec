"""The engine as a child process, behind requests and events that are plain data."""
