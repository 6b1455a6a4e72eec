"""The two screens that the app rests on: the chat, and the document of raw mode."""
