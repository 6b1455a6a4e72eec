"""Fits lines of text into a width, and beside each other."""

from collections.abc import Sequence
from itertools import zip_longest

from rich.console import Console
from rich.style import Style
from rich.text import Text

_CONSOLE = Console()


def spread(left: Text, right: Text, width: int) -> Text:
    """One at each end of a line. The left gives way."""
    left = left.copy()
    left.truncate(max(1, width - right.cell_len - 1), overflow="ellipsis", pad=True)
    return Text.assemble(left, " ", right)


def shortened(label: str, cells: int) -> str:
    text = Text(label)
    text.truncate(cells, overflow="ellipsis")
    return text.plain


def wrapped(text: str | Text, width: int, style: Style | str = "") -> list[Text]:
    content = text if isinstance(text, Text) else Text.assemble((text, style))
    return list(content.wrap(_CONSOLE, max(width, 1), tab_size=4))


def side_by_side(left: Sequence[Text], right: Sequence[Text], column: int) -> list[Text]:
    lines = []
    for first, second in zip_longest(left, right, fillvalue=Text()):
        first = first.copy()
        first.truncate(column, overflow="ellipsis", pad=True)
        lines.append(Text.assemble(first, "   ", second))
    return lines
