"""The message being written: its text, its attachments, and the message it will replace."""

from typing import NamedTuple

from textual.app import ComposeResult
from textual.containers import Horizontal, Vertical
from textual.widgets import Static

from glasschat.tui.conversations.tree import Node
from glasschat.tui.drawing.text import one_line, plural
from glasschat.tui.widgets.editors import LONGEST_INLINE, PromptBox


class Attachment(NamedTuple):
    name: str
    text: str  # as it goes into the message
    tokens: int | None = None


class Composer(Vertical):
    def __init__(self) -> None:
        super().__init__()
        self.box = PromptBox(placeholder="Ask anything")
        self._note = Static(markup=False, id="composer-note")
        self.attachments: list[Attachment] = []
        self.editing: Node | None = None
        self._before_editing = ""

    def compose(self) -> ComposeResult:
        yield self._note
        with Horizontal():
            yield Static("›", id="prompt-mark")
            yield self.box

    def _joined(self, text: str) -> str:
        return "\n\n".join(part for part in (*(a.text for a in self.attachments), text) if part)

    @property
    def message(self) -> str:
        return self._joined(self.box.text)

    @property
    def draft(self) -> str:
        return "\n\n".join(filter(None, (self._joined(self.box.draft), self._before_editing)))

    def set_text(self, text: str) -> None:
        long = len(text) > LONGEST_INLINE
        self.attachments = [Attachment("long text", text)] if long else []
        self.box.replace_all("" if long else text)
        self.show_note()

    def reset(self, text: str = "") -> None:
        self.editing, self._before_editing = None, ""
        self.set_text(text)

    def finish(self) -> None:
        """After sending, or giving up an edit: what was being typed before the edit comes back."""
        self.reset(self._before_editing)

    def edit(self, node: Node) -> None:
        self._before_editing = self._before_editing if self.editing else self.message
        self.editing = node
        self.set_text(node.text)

    def attach(self, attachment: Attachment) -> None:
        self.attachments.append(attachment)
        self.show_note()

    def show_note(self) -> None:
        notes = ["Editing: enter sends it as a new branch, esc gives up"] if self.editing else []
        for name, text, tokens in self.attachments:
            size = plural(len(text), "character") if tokens is None else plural(tokens, "token")
            notes.append(f"Attached: {one_line(name, 40)}, {size} (f9 removes)")
        self._note.update("\n".join(notes))
        self._note.display = bool(notes)
        self.post_message(PromptBox.Changed(self.box))
