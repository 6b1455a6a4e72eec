"""Everything that a key or the command palette can do. Importing this registers it all."""

from glasschat.tui.actions import chatting, stepping, texts, views
from glasschat.tui.actions.registry import ACTIONS, Action

__all__ = ["ACTIONS", "Action", "chatting", "stepping", "texts", "views"]
