"""The chat."""

from collections.abc import Iterable

from textual.widget import Widget

from glasschat.tui.screens.main.base import MainScreen
from glasschat.tui.session.session import Session
from glasschat.tui.widgets.welcome import Welcome


class ChatScreen(MainScreen):
    RAW = False
    PLACEHOLDER = "Ask anything, or type / for commands"

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.welcome = Welcome(session)

    def views(self) -> Iterable[Widget]:
        return [self.welcome]

    def display_view(self) -> None:
        conversation = self.state.conversation
        self.welcome.display = not conversation.root.children
        self.transcript.display = bool(conversation.root.children or conversation.system)
        self.transcript.set_class(self.welcome.display, "-above-welcome")
