"""Marks on the unsure words of a text. Each carries its token, for a click to find."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from typing import NamedTuple

from rich.segment import Segment
from rich.style import Style

from glasschat.tui.drawing.palette import Palette
from glasschat.tui.drawing.wrapping import Row

_TOKEN = "token"  # the key in a style's meta data


class Mark(NamedTuple):
    start: int
    stop: int
    token: int


type Marks = Sequence[Mark]  # in the text's order, and none overlaps another


def marks_within(marks: Marks, start: int, stop: int) -> Marks:
    """The marks of `text[start:stop]`."""
    first = bisect_right(marks, start, key=lambda mark: mark.stop)
    last = bisect_left(marks, stop, key=lambda mark: mark.start)
    return [
        Mark(max(mark.start, start) - start, min(mark.stop, stop) - start, mark.token)
        for mark in marks[first:last]
    ]


def moved(marks: Marks, place: Callable[[int], int]) -> Marks:
    """The marks of a rewritten text, given the new place of each old one."""
    return [Mark(place(mark.start), place(mark.stop), mark.token) for mark in marks]


def marked(row: Row, marks: Marks, palette: Palette) -> Row:
    if not marks:
        return row
    result: Row = []
    offset = 0
    for text, style, _ in row:
        done = 0
        for start, stop, token in marks_within(marks, offset, offset + len(text)):
            mark_style = Style.combine(
                [style or Style(), palette.unsure, Style.from_meta({_TOKEN: token})]
            )
            result += [Segment(text[done:start], style), Segment(text[start:stop], mark_style)]
            done = stop
        result.append(Segment(text[done:], style))
        offset += len(text)
    return [segment for segment in result if segment.text]


def marked_token(row: Row, column: int) -> int | None:
    for segment in row:
        if 0 <= column < segment.cell_length and segment.style:
            return segment.style.meta.get(_TOKEN)
        column -= segment.cell_length
    return None
