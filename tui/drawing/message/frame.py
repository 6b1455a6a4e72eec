"""What stands around a message's text: the header, the margin, and notes above and below."""

from rich.cells import cell_len, set_cell_size
from rich.segment import Segment
from rich.style import Style

from glasschat.tui.conversations.tree import Node
from glasschat.tui.drawing.message.parts import Appearance
from glasschat.tui.drawing.palette import BOLD
from glasschat.tui.drawing.wrapping import Row, plain_rows
from glasschat.tui.text import one_line, speaker

USER_BAR = "┃"
REPLY_MARK = "◆"
_RAW_NAMES = {"user": "Text", "assistant": "Continuation"}


def fork_label(node: Node) -> str:
    """Empty for a message without siblings."""
    siblings = node.siblings
    return f" ‹ {siblings.index(node) + 1}/{len(siblings)} › " if len(siblings) > 1 else ""


def _fitted(row: Row, width: int) -> Row:
    if Segment.get_line_length(row) <= width:
        return Segment.adjust_line_length(row, width)
    return [*Segment.adjust_line_length(row, max(0, width - 1)), Segment("…", row[-1].style)]


def header(node: Node, appearance: Appearance) -> Row:
    palette = appearance.palette
    name = _RAW_NAMES.get(node.role, "") if appearance.raw else speaker(node.role, node.name)
    notes = ""
    if appearance.dropped and appearance.raw:
        notes += f" · the oldest {appearance.dropped:,} tokens are out of the model's view"
    elif appearance.dropped:
        notes += " · out of the model's view"
    if appearance.model:
        notes += f" · {one_line(appearance.model)}"
    name_style = palette.heading if node.role == "assistant" else BOLD
    left = [Segment(name, name_style), Segment(notes, palette.muted)]
    fork = fork_label(node)
    fork_style = palette.active if appearance.active_fork else palette.muted
    room = max(1, appearance.width - appearance.margin - len(fork))
    return [*_fitted(left, room), Segment(fork, fork_style)]


def model_change(appearance: Appearance) -> list[Row]:
    if not appearance.new_model:
        return []
    label = f" model changed to {one_line(appearance.new_model)} "
    room = max(1, appearance.width - 2)
    if cell_len(label) > room:
        label = set_cell_size(label, room - 1) + "…"
    spare = appearance.width - cell_len(label)
    palette = appearance.palette
    before = Segment("─" * (spare // 2), palette.faint)
    after = Segment("─" * (spare - spare // 2), palette.faint)
    return [[before, Segment(label, palette.muted), after], []]


def ending_note(node: Node, appearance: Appearance) -> list[Row]:
    """Why the last reply is unfinished, and what to do about it."""
    at_rest = appearance.last and not appearance.live and appearance.cursor is None
    if not at_rest or not node.sampling:
        return []
    keymap = appearance.keymap
    notes = {
        None: f"stopped · {keymap['continue_reply']} continues",
        "length": f"reached the token limit · {keymap['continue_reply']} continues",
        "window": "the context window is full, with no older turn to drop · "
        f"{keymap['new_chat']} starts afresh",
    }
    if node.reason not in notes:
        return []
    style = appearance.palette.muted + Style(italic=True)
    return plain_rows(notes[node.reason], appearance.text_width, style)


def with_margin(row: Row, role: str, appearance: Appearance, *, is_header: bool) -> Row:
    """The user's rows stand behind a bar, on a band as wide as the transcript."""
    palette = appearance.palette
    if appearance.greyed:
        row = list(Segment.apply_style(row, palette.muted))
    if not appearance.margin:
        return row
    if role == "user":
        row = [Segment(USER_BAR.ljust(appearance.margin), palette.accent), *row]
        padded = Segment.adjust_line_length(row, appearance.width)
        return list(Segment.apply_style(padded, palette.band))
    mark = REPLY_MARK if is_header and role == "assistant" else ""
    return [Segment(mark.ljust(appearance.margin), palette.accent), *row]
