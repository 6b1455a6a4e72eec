"""Breaks styled text into rows, and drops nothing but the spaces at a break."""

import re
from collections.abc import Iterator, Sequence

from rich.cells import get_character_cell_size
from rich.segment import Segment
from rich.style import Style

from glasschat.tui.text import TAB, safe

Row = list[Segment]
NARROWEST = 2  # cells, which the widest character needs
_WORD = re.compile(r"( *+)([^ ]+)")
_EMOJI_SELECTOR = "\ufe0f"  # widens the character before it


def _size(character: str) -> int:
    return 1 if character == _EMOJI_SELECTOR else get_character_cell_size(character)


def widest(text: str) -> int:
    """The most cells that a text can take, whether or not a terminal joins its emoji."""
    return len(text) if text.isascii() else sum(map(_size, text))


def deepest_indent(width: int) -> int:
    return max(0, min(width * 2 // 3, width - 2 * NARROWEST))


def row_ranges(text: str, width: int, hang: int = 0) -> Iterator[tuple[int, int]]:
    """Where each row starts and stops. Rows after the first are `hang` cells narrower."""
    text = text.rstrip(" ")
    indent = len(text) - len(text.lstrip(" "))
    start = max(0, indent - deepest_indent(width))
    column = indent - start
    for match in _WORD.finditer(text, indent):
        gap = len(match[1])
        size = widest(match[2])
        if column + gap + size <= width:
            column += gap + size
            continue
        column += gap
        if gap and (size <= width - hang or column + NARROWEST > width):
            yield start, match.start()
            start = match.start(2)
            column = hang
        for at in range(*match.span(2)):
            cells = _size(text[at])
            if column + cells > width and at > start:
                yield start, at
                start = at
                column = hang
            column += cells
    yield start, len(text)


def wrap(segments: Sequence[Segment], width: int, hang: Sequence[Segment] = ()) -> list[Row]:
    """`hang` begins every row but the first."""
    text = "".join(segment.text for segment in segments)
    rows: list[Row] = []
    number = offset = 0  # a segment, and where it begins
    for start, stop in row_ranges(text, width, Segment.get_line_length(list(hang))):
        row = list(hang) if rows else []
        while offset < stop:
            whole, style, _ = segments[number]
            if part := whole[max(0, start - offset) : stop - offset]:
                row.append(Segment(part, style))
            if offset + len(whole) > stop:
                break
            offset += len(whole)
            number += 1
        rows.append(row)
    return rows


def plain_rows(text: str, width: int, style: Style | None = None) -> list[Row]:
    lines = safe(text.replace("\r\n", "\n")).expandtabs(TAB).split("\n")
    return [row for line in lines for row in wrap([Segment(line, style)], width)]
