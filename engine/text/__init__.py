"""Text: its tokens, its files of messages, and the marks of a thought in it."""
