"""A line of a reply, styled."""

from bisect import bisect_left
from itertools import pairwise

from rich.segment import Segment
from rich.style import Style

from glasschat.tui.drawing.marks import marked
from glasschat.tui.drawing.palette import BOLD, Palette
from glasschat.tui.drawing.wrapping import Row
from glasschat.tui.markup.inline import SpanKind, find_spans
from glasschat.tui.markup.marks import Marks, moved

PLAIN = Style()
_EMPHASIS = {"bold": BOLD, "italic": Style(italic=True), "struck": Style(strike=True)}


def _style(kind: SpanKind, palette: Palette) -> Style:
    colours = {"code": palette.accent, "link": palette.accent, "address": palette.muted}
    return _EMPHASIS.get(kind) or colours.get(kind, PLAIN)


def styled(text: str, palette: Palette, base: Style = PLAIN, marks: Marks = ()) -> Row:
    spans = find_spans(text)
    styles = [base] * len(text)
    edges = {0, len(text)}
    signs = set[int]()
    for span in spans:
        start = span.start + span.signs
        stop = span.stop - span.signs
        added = _style(span.kind, palette)
        styles[start:stop] = [style + added for style in styles[start:stop]]
        edges |= {span.start, start, stop, span.stop}
        signs |= {*range(span.start, start), *range(stop, span.stop)}
    stretches = pairwise(sorted(edges))
    row = [Segment(text[a:b], styles[a]) for a, b in stretches if a not in signs]
    if not marks:
        return row
    left_out = sorted(signs)
    return marked(row, moved(marks, lambda at: at - bisect_left(left_out, at)), palette)
