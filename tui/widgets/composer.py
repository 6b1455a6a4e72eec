"""The framed box, under what goes with the message and what waits to be sent."""

from rich.text import Text
from textual.app import ComposeResult
from textual.containers import Horizontal, Vertical
from textual.widgets import Static

from glasschat.tui.conversations.attachments import Attachment
from glasschat.tui.drawing.layout import spread
from glasschat.tui.drawing.palette import BOLD, Palette
from glasschat.tui.session.session import Session
from glasschat.tui.text import one_line, plural
from glasschat.tui.widgets.completions import CompletionMenu
from glasschat.tui.widgets.lines import Drawing, Pointed
from glasschat.tui.widgets.prompt_box import PromptBox

MOST_ROWS = 3  # for the attachments, and again for the queue
NARROWEST_FOR_LONG_HINT = 96  # columns; with fewer, it would crowd out the message


def _size(attachments: tuple[Attachment, ...]) -> str:
    if any(attachment.tokens is None for attachment in attachments):
        return plural(sum(len(attachment.text) for attachment in attachments), "character")
    return plural(sum(attachment.tokens or 0 for attachment in attachments), "token")


class Composer(Vertical):
    def __init__(self, session: Session, placeholder: str) -> None:
        super().__init__()
        self._state = session.state
        self.menu = CompletionMenu()
        self.box = PromptBox(session, self.menu)
        self.box.placeholder = placeholder
        self._tray = Drawing(self._tray_lines, id="tray")
        self._tray.display = False
        self._frame = Horizontal(Static("›", id="prompt-mark"), self.box, id="box-frame")

    def compose(self) -> ComposeResult:
        yield self._tray
        yield self.menu
        yield self._frame

    def _tray_rows(self) -> list[tuple[str, str, str]]:
        """Each a kind, a text and a hint."""
        state = self._state
        keymap = state.keymap
        queued = state.composition.queued
        when = "the model is ready" if state.engine.loading else "the reply ends"
        texts = [o.draft.text or ", ".join(a.name for a in o.draft.attachments) for o in queued]
        if len(texts) > MOST_ROWS:
            texts[MOST_ROWS - 1 :] = [plural(len(texts) - MOST_ROWS + 1, "more message")]
        rows = [("Queued", text or "the text so far", "") for text in texts]
        if rows:
            hint = f"{keymap['stop']} holds it back"
            if self.size.width >= NARROWEST_FOR_LONG_HINT:
                hint = f"sent when {when} · {hint}"
            rows[0] = "Queued", rows[0][1], hint
        attachments = state.composition.draft.attachments
        folded = len(attachments) - MOST_ROWS + 1 if len(attachments) > MOST_ROWS else 0
        if folded:
            rows.append(
                ("Attached", f"{plural(folded, 'file')}, {_size(attachments[:folded])}", "")
            )
        for attachment in attachments[folded:]:
            hint = f"{keymap['detach']} removes" if attachment is attachments[-1] else ""
            rows.append(("Attached", f"{attachment.name[-40:]}, {_size((attachment,))}", hint))
        return rows

    def _tray_lines(self, width: int, palette: Palette) -> list[Text]:
        return [
            spread(
                Text.assemble((f"{kind:<9}", palette.accent + BOLD), one_line(text)),
                Text.assemble((hint, palette.muted)),
                width,
            )
            for kind, text, hint in self._tray_rows()
        ]

    def redraw(self) -> None:
        rows = len(self._tray_rows())
        if rows or self._tray.display:
            self._tray.display = bool(rows)
            self._tray.styles.height = rows
            self._tray.redraw()
        title = None
        if self._state.composition.replaces:
            title = (
                f"Editing: enter sends it as a new branch, {self._state.keymap['stop']} gives up"
            )
        if title or self._frame.border_title:
            self._frame.border_title = title and Text(title)

    def on_pointed(self, event: Pointed) -> None:
        if event.widget is self.menu:
            self.box.call_later(self.box.choose, event.row)  # or its messages would stop here
