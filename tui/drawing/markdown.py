"""A reply as rows, drawn a block at a time so that streaming redraws only its end."""

from copy import copy
from dataclasses import dataclass, field
from itertools import groupby, pairwise, zip_longest

from rich.segment import Segment

from glasschat.tui.drawing.marks import marked
from glasschat.tui.drawing.palette import BOLD, Palette
from glasschat.tui.drawing.prose import PLAIN, styled
from glasschat.tui.drawing.tables import table_rows
from glasschat.tui.drawing.wrapping import NARROWEST, Row, deepest_indent, wrap
from glasschat.tui.markup.lines import (
    Kind,
    Line,
    LineReader,
    begins_with_words,
    without_markers,
)
from glasschat.tui.markup.marks import Marks, marks_within, moved
from glasschat.tui.text import TAB, safe
lazy from glasschat.tui.drawing.code import code_rows, info_rows

# In characters. Past these, a line or a block is drawn in parts, which bounds each redraw.
LONG_LINE = 3000
LONG_CODE = 600
LONGEST_CODE = 2400
LONG_TABLE = 6000
MOST_BLOCK_LINES = 60
QUOTE_BAR = "▎"


def _margin(margin: str, palette: Palette) -> Row:
    runs = ("".join(run) for _, run in groupby(margin.expandtabs(TAB), key=">".__eq__))
    return [
        Segment(QUOTE_BAR * len(run), palette.muted) if ">" in run else Segment(run, palette.accent)
        for run in runs
    ]


def _hang(line: Line, width: int, palette: Palette) -> Row:
    indent = line.text[: len(line.text) - len(line.text.lstrip(" "))]
    margin = line.margin if line.kind in (Kind.CODE, Kind.TABLE_ROW) else line.margin + indent
    return _margin(without_markers(margin[:width])[: deepest_indent(width)], palette)


def _text_rows(line: Line, width: int, palette: Palette) -> list[Row]:
    margin = line.margin
    is_bullet = margin.rstrip().endswith("*") and margin.count("*") == 1
    if is_bullet and begins_with_words(line.text):
        margin = margin.replace("*", "•")
    if line.kind is Kind.HEADING:
        style = palette.heading if line.level <= 2 else BOLD
        text = styled(line.text, palette, style, line.marks)
    elif line.kind is Kind.TEXT:
        text = styled(line.text, palette, palette.muted if ">" in margin else PLAIN, line.marks)
    else:
        text = marked([Segment(line.text)], line.marks, palette)
    return wrap([*_margin(margin, palette), *text], width, _hang(line, width, palette))


def _draw(block: list[Line], width: int, palette: Palette) -> list[Row]:
    if not block:
        return []
    first = block[0]
    hang = _hang(first, width, palette)
    inner = width - Segment.get_line_length(hang)
    rows: list[Row] = [[]] if first.blanks else []
    if first.kind is Kind.RULE:
        return [*rows, [Segment("─" * width, palette.muted)]]
    if first.kind is Kind.FENCE:
        if first.margin.strip(" \t>"):  # it begins a list item
            rows += _text_rows(first._replace(text=""), width, palette)
        body = info_rows(first.text, inner, palette) if first.text else []
    elif first.kind is Kind.CODE:
        body = code_rows(block, inner, palette)
    elif first.table:
        body = table_rows(first.table, block, inner, palette)
        if first.kind is Kind.TABLE_ROW:  # a later part of a long table
            rows.append([])
    else:
        return rows + _text_rows(first, width, palette)
    return rows + [[*hang, *row] for row in body]


def _joins(block: list[Line], line: Line) -> bool:
    """Rows of a table share their columns, and lines of code their lexer's state."""
    if not block or len(block) >= MOST_BLOCK_LINES:
        return False
    size = sum(len(member.text) for member in block)
    if line.kind is Kind.TABLE_ROW:
        return block[0].table is line.table and size < LONG_TABLE
    if line.kind is not Kind.CODE or block[0].kind is not Kind.CODE:
        return False
    begins_afresh = not block[-1].text and not line.text.startswith(" ")
    return size < (LONG_CODE if begins_afresh else LONGEST_CODE)


def _parts(source: str) -> list[str]:
    """A line, cut if it is long: after a sentence, or failing that after a word."""
    parts = []
    start = 0
    while len(source) - start > LONG_LINE:
        stop = start + LONG_LINE
        for ending in (". ", "。", " "):
            if (found := source.rfind(ending, start + LONG_LINE // 2, stop)) >= 0:
                stop = found + len(ending)
                break
        parts.append(source[start:stop])
        start = stop
    return [*parts, source[start:]]


@dataclass
class _Layout:
    """Turns parts of lines into rows, and holds back the block that the next may join."""

    width: int
    palette: Palette
    marks: Marks
    offset: int = 0  # of the next part in the whole text
    reader: LineReader = field(default_factory=LineReader)
    block: list[Line] = field(default_factory=list)
    cut: Line | None = None  # the line that the next part goes on with

    def add(self, part: str, following: str | None) -> list[Row]:
        """A part that ends its line ends in a newline."""
        ends = part.endswith("\n") or following is None
        source = _shown(part)
        start = self.offset
        self.offset += len(part)
        if self.cut:
            line: Line | None = self.cut._replace(text=source)
        elif ends:
            line = self.reader.read(source, None if following is None else _shown(following))
        else:
            line = self.reader.read_start(source)
        if line is None:
            return []
        if self.marks:
            marks = marks_within(self.marks, start, self.offset)
            marks = moved(marks, lambda at: len(_visible(part[:at])))
            # A line's text is what is left of its source after the margin and any signs.
            marks = marks_within(marks, len(source) - len(line.text), len(source))
            line = line._replace(marks=marks)
        if not ends and not part.endswith((" ", "。")) and line.kind is Kind.TEXT:
            line = line._replace(kind=Kind.VERBATIM)  # half a formula could pass for markup
        self.cut = None
        if not ends:
            self.cut = line._replace(margin=without_markers(line.margin), blanks=0)
        if _joins(self.block, line):
            self.block = [*self.block, line]
            return []
        rows = self.open_rows()
        self.block = [line]
        if line.kind is not Kind.CODE and line.table is None:  # nothing can join it
            rows += self.open_rows()
            self.block = []
        return rows

    def open_rows(self) -> list[Row]:
        return _draw(self.block, self.width, self.palette)


def _visible(text: str) -> str:
    return safe(text).expandtabs(TAB)


def _shown(part: str) -> str:
    return _visible(part.removesuffix("\n").removesuffix("\r"))


class MarkdownStream:
    """The rows are the same in whatever pieces the text comes."""

    def __init__(self, width: int, palette: Palette, marks: Marks = ()) -> None:
        self._layout = _Layout(max(width, NARROWEST), palette, marks)
        self._open = ""
        self.settled: list[Row] = []

    def append(self, text: str) -> list[Row]:
        """Returns the rows after `settled`, which may yet change."""
        *whole_lines, last_line = (self._open + text).split("\n")
        parts = []
        for source in whole_lines:
            parts += _parts(source)
            parts[-1] += "\n"
        parts += _parts(last_line)
        # The last part may grow, and that may change what the one before it is.
        for part, following in pairwise(parts[:-1]):
            self.settled += self._layout.add(part, following)
        self._open = "".join(parts[-2:])

        trial = copy(self._layout)
        trial.reader = copy(trial.reader)
        rows = []
        unsettled = [part for part in parts[-2:] if part]
        for part, after in zip_longest(unsettled, unsettled[1:]):
            rows += trial.add(part, after)
        return rows + trial.open_rows()
