"""Running text in which each token is shaded by a number."""

import heapq
import math
from collections.abc import Mapping, Sequence

from rich.style import Style
from rich.text import Text

from glasschat.tui.drawing.canvas import Canvas, selects
from glasschat.tui.drawing.graphs import Bar, largest_by_size
from glasschat.tui.drawing.heat import Scale, signed, text_style
from glasschat.tui.drawing.tokens import TokenFlow, flowing_label
from glasschat.tui.text import token_label

PLAIN_ROWS = 12  # on a canvas with no height to fill


def shaded_text(
    pieces: Sequence[bytes], values: Mapping[int, float], scale: Scale, canvas: Canvas
) -> list[Text]:
    """Of a text that is too long, the last row and the strongest, each after its position."""
    digits = len(str(len(pieces)))
    flow = TokenFlow(canvas.width - digits - 1, map(flowing_label, pieces))
    rows = [row for row in range(len(flow)) if flow.tokens_in(row)]

    def strength(row: int) -> float:
        sizes = (abs(values.get(token, 0)) for token in flow.tokens_in(row))
        return math.inf if row == rows[-1] else max(sizes)

    def style(token: int) -> Style:
        return text_style(values.get(token, math.nan), scale, canvas.palette)

    return [
        canvas.muted(f"{flow.tokens_in(row)[0]:>{digits}} ").append_text(flow.line(row, style))
        for row in sorted(heapq.nlargest(canvas.height or PLAIN_ROWS, rows, key=strength))
    ]


def strongest_tokens(pieces: Sequence[bytes], values: Mapping[int, float], count: int) -> list[Bar]:
    return [
        Bar(values[n], signed(values[n]), token_label(pieces[n]), str(n), selects(source=n))
        for n in largest_by_size(values, count)
    ]
