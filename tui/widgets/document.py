"""Raw completion's editor. A reply is written into it at the cursor."""

from typing import ClassVar

from textual.binding import BindingType
from textual.widgets.text_area import Selection

from glasschat.tui.conversations.tree import Conversation
from glasschat.tui.session.document import end_of, offset_of
from glasschat.tui.session.session import Session
from glasschat.tui.widgets.bindings import bindings
from glasschat.tui.widgets.editors import StateEditor


class DocumentEditor(StateEditor):
    BINDINGS: ClassVar[list[BindingType]] = bindings(stepping=False)

    def __init__(self, session: Session) -> None:
        self._session = session
        self._conversation: Conversation | None = None
        keymap = session.state.keymap
        placeholder = (
            f"Write here or below, or open a text file with {keymap['open_file']}. "
            f"{keymap['continue_reply']} continues from the cursor."
        )
        super().__init__(self._edited, placeholder=placeholder)

    def _edited(self, text: str) -> None:
        self._session.drafter.set_document(text, self.cursor_location)

    def watch_selection(self, selection: Selection) -> None:
        if not self.showing:
            self._session.drafter.move_caret(selection.end)

    def put(self, text: str) -> None:
        """Only what is new is put in, so that the view stays still and undo still works."""
        state = self._session.state
        old = self.known_text
        added = len(text) - len(old)
        start = offset_of(state.caret, text) - added
        grew = added > 0 and start >= 0 and text[:start] + text[start + added :] == old
        if state.conversation is not self._conversation:
            self.load_text(text)
        elif grew:
            self.insert(text[start : start + added], end_of(text[:start]))
        else:
            self.replace(text, (0, 0), self.document.end)
        self.move_cursor(state.caret)

    def follow(self) -> None:
        conversation = self._session.state.conversation
        if conversation is not self._conversation:
            self.history.clear()
        self.show(conversation.document)
        self._conversation = conversation
