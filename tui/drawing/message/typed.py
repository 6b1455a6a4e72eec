"""A message that the model did not write: its attachments, and its text as it is."""

from glasschat.tui.conversations.attachments import Attachment, Draft
from glasschat.tui.conversations.tree import Node
from glasschat.tui.drawing.message.parts import Appearance, Part, fold_line
from glasschat.tui.drawing.plain import written_rows
from glasschat.tui.text import one_line, plural

LONGEST_SHOWN = 4000  # characters; a pasted file would bury the chat
SHORTEST_NAME = 12
_BESIDE_THE_NAME = len("▸  · 1,000,000 characters · f6 unfolds")


def _attachment_parts(attachment: Attachment, appearance: Appearance) -> list[Part]:
    name = one_line(attachment.name)
    room = max(SHORTEST_NAME, appearance.text_width - _BESIDE_THE_NAME)
    if len(name) > room and not appearance.unfolded:
        name = "…" + name[1 - room :]  # a path's end says the most
    if attachment.tokens is None:
        size = plural(len(attachment.text), "character")
    else:
        size = plural(attachment.tokens, "token")
    title = fold_line(f"{name} · {size}", appearance, appearance.palette.accent)
    if not appearance.unfolded:
        return [title]
    rows = written_rows(attachment.text, appearance.text_width, appearance.palette.muted)
    return [title, Part(rows), Part([[]])]


def _text_parts(text: str, role: str, appearance: Appearance) -> list[Part]:
    style = appearance.palette.muted if role == "system" else None

    def written(stretch: str) -> Part:
        return Part(written_rows(stretch, appearance.text_width, style))

    hidden = len(text) - LONGEST_SHOWN
    if hidden <= 0:
        return [written(text)]
    if appearance.unfolded:
        return [fold_line(plural(len(text), "character"), appearance), written(text)]
    half = LONGEST_SHOWN // 2
    fold = fold_line(plural(hidden, "more character"), appearance)
    return [written(text[:half]), fold, written(text[-half:])]


class TypedMessage:
    """Keeps its parts, since megabytes may lie behind them."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._key: object = None
        self._parts: list[Part] = []

    def parts(self, appearance: Appearance) -> list[Part]:
        node = self._node
        key = (node.text, node.attached, appearance.unfolded, appearance.keymap)
        if key != self._key:
            self._key = key
            draft = Draft.from_message(node.text, node.attached)
            self._parts = []
            for attachment in draft.attachments:
                self._parts += _attachment_parts(attachment, appearance)
            if draft.text or not draft.attachments:
                self._parts += _text_parts(draft.text, node.role, appearance)
        return self._parts
