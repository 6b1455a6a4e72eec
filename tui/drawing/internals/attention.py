"""Where one token attends, and where each token of a span does."""

import heapq
import math
from collections.abc import Sequence

from rich.style import Style
from rich.text import Text

from glasschat.tui.drawing.canvas import Canvas, selects
from glasschat.tui.drawing.graphs import Bar, bar_chart, percent_tick
from glasschat.tui.drawing.heat import Scale, scale_for, text_legend, text_style
from glasschat.tui.drawing.heat_map import HeatMap, heat_map_lines
from glasschat.tui.drawing.internals.names import token_at, token_columns, token_rows
from glasschat.tui.drawing.palette import BOLD, Palette
from glasschat.tui.text import percent, token_label

MATRIX_MARGIN_COLUMNS = 22  # for each query's token and position, and the earlier keys' share
MATRIX_MARGIN_ROWS = 5  # for the keys, the value and the scale
NARROWEST_KEY = 3


def weight_scale(weights: Sequence[float], *, skip_first: bool) -> Scale:
    return scale_for(weights[1:] if skip_first else weights, "attention")


def weight_styles(weights: Sequence[float], palette: Palette, *, skip_first: bool) -> list[Style]:
    scale = weight_scale(weights, skip_first=skip_first)
    styles = [text_style(weight, scale, palette) for weight in weights]
    if skip_first:
        styles[0] = palette.muted
    return styles


def top_sources(
    weights: Sequence[float], pieces: Sequence[bytes], canvas: Canvas, *, skip_first: bool
) -> list[Text]:
    """The largest weights by position, over the legend of the shaded text."""
    scale = weight_scale(weights, skip_first=skip_first)
    notes = [Text(), text_legend(scale, canvas.width, canvas.palette)]
    if skip_first:
        notes += canvas.note(
            f"The first token takes {percent(weights[0])}, and is left out of the shading (f)."
        )
    chart = canvas.sized(height=canvas.height - len(notes) - 1)
    count = max(3, chart.height - 2)
    bars = [
        Bar(
            weights[position],
            percent(weights[position]),
            token_label(pieces[position]),
            str(position),
            selects(position=position),
        )
        for position in heapq.nlargest(count, range(len(weights)), key=weights.__getitem__)
    ]
    title = Text.assemble(("Top sources", BOLD), ("  position, weight", canvas.palette.muted))
    return [title, *bar_chart(bars, chart, percent_tick), *notes]


def matrix_columns(width: int) -> int:
    """How many keys fit in a width."""
    return max(4, (width - MATRIX_MARGIN_COLUMNS) // NARROWEST_KEY)


def matrix_span(width: int, height: int) -> int:
    """How many tokens' matrix fits on a canvas."""
    return max(4, min(height - MATRIX_MARGIN_ROWS, matrix_columns(width)))


def _shares(row: Sequence[float], seen: int, *, earlier: bool, rescaled: bool) -> list[float]:
    """One query's cells. It sees only the first few keys."""
    *keys, before = row
    total = (sum(keys[1:]) or 1) if rescaled else 1
    shares = [weight / total if n < seen else math.nan for n, weight in enumerate(keys)]
    if rescaled:
        shares[0] = math.nan
    return [before, *shares] if earlier else shares


def attention_grid(
    rows: Sequence[Sequence[float]],
    pieces: Sequence[bytes],
    first: int,
    canvas: Canvas,
    *,
    skip_first: bool = False,
    cursor: tuple[int | None, int | None] = (None, None),
) -> list[Text]:
    """A row for each query from position `first`. Its last weight is for all the keys before.

    The cursor is the positions of a query and a key.
    """
    positions = range(first, first + len(rows))
    rescaled = skip_first and not first
    earlier = bool(first)
    values = [_shares(row, n + 1, earlier=earlier, rescaled=rescaled) for n, row in enumerate(rows)]
    keys = token_columns("key", pieces, positions)
    if earlier:
        keys = keys._replace(labels=["earlier", *keys.labels])
    first_key = first - earlier  # one before the span stands for all that are

    def readout(row: int, column: int) -> str:
        key = "all earlier keys" if column < earlier else token_at(pieces, first_key + column)
        share = values[row][column]
        shown = "not shown" if math.isnan(share) else percent(share)
        return f"query {token_at(pieces, first + row)} → {key}: {shown}"

    query, key = cursor
    cell = None
    if query is not None and key is not None and query in positions:
        cell = query - first, max(0, min(key, positions[-1]) - first_key)
    whole = "what the first token leaves over" if rescaled else "the query's attention"
    heat = HeatMap(
        values,
        token_rows("query", pieces, positions),
        keys,
        Scale(1, f"of {whole}"),
        readout,
        lambda row, column: {"query": first + row, "source": first_key + column},
        cell,
        number="{:.0%}".format,
    )
    return heat_map_lines(heat, canvas)
