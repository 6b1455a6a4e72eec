"""What each action of the keymap does. Importing this registers them all."""

from glasschat.tui.actions import chatting, editing, stepping, texts, views
from glasschat.tui.actions.registry import HANDLERS, Invocation

__all__ = ["HANDLERS", "Invocation", "chatting", "editing", "stepping", "texts", "views"]
