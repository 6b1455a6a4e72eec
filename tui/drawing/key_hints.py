"""The line of keys at the foot of every screen."""

from collections.abc import Sequence
from typing import NamedTuple

from rich.text import Text

from glasschat.tui.drawing.palette import Palette

GAP = "  "


class KeyHint(NamedTuple):
    key: str  # as it is shown
    meaning: str
    target: str  # what a click on it stands for


def short_key(key: str) -> str:
    return key.replace("ctrl+", "^")


def _fitting(hints: Sequence[KeyHint], width: int, palette: Palette) -> tuple[Text, list[str]]:
    line = Text()
    targets: list[str] = []
    for key, meaning, target in hints:
        hint = Text.assemble((key, palette.heading), (f" {meaning}{GAP}", palette.muted))
        if key and line.cell_len + hint.cell_len <= width:
            line.append_text(hint)
            targets += [target] * hint.cell_len
    return line, targets


def hint_line(
    hints: Sequence[KeyHint], always: Sequence[KeyHint], width: int, palette: Palette
) -> tuple[Text, list[str]]:
    """The hints that fit, with `always` at the right end, and the target of each column."""
    right, right_targets = _fitting(always, width // 2 + len(GAP), palette)
    right.rstrip()
    left, left_targets = _fitting(hints, width - right.cell_len, palette)
    space = width - right.cell_len - left.cell_len
    return Text.assemble(left, " " * space, right), [*left_targets, *[""] * space, *right_targets]
