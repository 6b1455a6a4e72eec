"""Raw completion: an editor, which shows as tokens in step mode."""

from collections.abc import Iterable

from textual.widget import Widget

from glasschat.tui.files import TextFile
from glasschat.tui.screens.main.base import MainScreen
from glasschat.tui.session.session import Session
from glasschat.tui.widgets.document import DocumentEditor


class DocumentScreen(MainScreen):
    RAW = True
    PLACEHOLDER = "Add text at the cursor, and continue"

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.editor = DocumentEditor(session)
        self._file: TextFile | None = None  # the keyboard goes to a file as it is opened

    def views(self) -> Iterable[Widget]:
        return [self.editor]

    def sync_editors(self) -> None:
        super().sync_editors()
        self.editor.follow()

    def display_view(self) -> None:
        self.editor.display = not self.state.stepping and not self.state.display.as_tokens
        self.transcript.display = not self.editor.display
        if self.state.file is not self._file:
            self._file = self.state.file
            if self._file and self.editor.display:
                self.set_focus(self.editor)

    def edit(self) -> None:
        self.display_view()
        self.follow_mode()
        self.set_focus(self.editor)

    def scroll_by_page(self, direction: int) -> None:
        if not self.editor.display:
            super().scroll_by_page(direction)
        elif direction < 0:
            self.editor.action_cursor_page_up()
        else:
            self.editor.action_cursor_page_down()
