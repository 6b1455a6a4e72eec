"""Marks on the unsure words of a text. Each carries its token, for a click to find."""

from rich.segment import Segment
from rich.style import Style

from glasschat.tui.drawing.palette import Palette
from glasschat.tui.drawing.wrapping import Row
from glasschat.tui.markup.marks import Marks, marks_within

_TOKEN = "token"  # the key in a style's meta data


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
