"""Text as it was written, in rows."""

import re
from typing import Protocol

from rich.segment import Segment
from rich.style import Style

from glasschat.tui.drawing.wrapping import Row, plain_rows
from glasschat.tui.text import TAB, same_width_safe

LONGEST_WRAPPED = 20_000  # characters; more would take too long to wrap word by word
_NARROW = r"[\0-\t\x0b-\u10ff\u1e00-\u2319\u2500-\u25fc]"  # one cell at most


class Rows(Protocol):
    """A list of rows, or something that makes each when it is asked for."""

    def __len__(self) -> int: ...

    def __getitem__(self, row: int, /) -> Row: ...


class HugeText:
    """Megabytes, broken into rows by one regular expression and styled only where they are seen.

    A row with a character that may be wide holds half as many, so nothing needs measuring.
    """

    def __init__(self, text: str, width: int, style: Style | None) -> None:
        half = max(1, width // 2)
        rows = (
            rf"{_NARROW}{{0,{width}}}+\n",  # the rest of a line
            rf"{_NARROW}{{1,{width}}} ",  # whole words
            rf"{_NARROW}{{{half},{width}}}",  # part of a long word
            rf".{{1,{half}}}\n?",
        )
        lines = text.replace("\r\n", "\n").expandtabs(TAB) + "\n"
        self._rows: list[str] = re.findall("|".join(rows), lines)
        self._style = style

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, row: int) -> Row:
        return [Segment(same_width_safe(self._rows[row].rstrip(" \n")), self._style)]


def written_rows(text: str, width: int, style: Style | None = None) -> Rows:
    if len(text) > LONGEST_WRAPPED:
        return HugeText(text, width, style)
    return plain_rows(text, width, style)


class PlainStream:
    """As `MarkdownStream`, for a text in which nothing is markup."""

    def __init__(self, width: int) -> None:
        self._width = width
        self._open = ""
        self.settled: list[Row] = []

    def append(self, text: str) -> list[Row]:
        whole_lines, newline, self._open = (self._open + text).rpartition("\n")
        if newline:
            self.settled += plain_rows(whole_lines.removesuffix("\r"), self._width)
        return plain_rows(self._open, self._width)
