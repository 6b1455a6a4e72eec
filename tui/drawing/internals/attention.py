"""Where one token attends, and where each token of a span does."""

import heapq
from bisect import bisect_right
from collections.abc import Sequence

from rich.style import Style
from rich.text import Text

from glasschat.engine.steps import Token
from glasschat.tui.drawing.canvas import Canvas, selects
from glasschat.tui.drawing.charts import tick_labels
from glasschat.tui.drawing.graphs import Bar, bar_chart, percent_tick
from glasschat.tui.drawing.palette import BOLD, Palette
from glasschat.tui.drawing.text import percent, token_label
from glasschat.tui.drawing.tokens import legend

SHARE_LIMITS = (0.05, 0.2, 0.5)  # of the largest weight
SHADES = " ·░▒▓█"
SHADE_LIMITS = (0.01, 0.05, 0.15, 0.35, 0.65)
MATRIX_MARGIN_COLUMNS = 28  # for the earlier keys' share, and each query's position and token
MATRIX_MARGIN_ROWS = 3  # for the keys' axis and the scale
TALLEST_CELL = 6


def weight_styles(
    weights: Sequence[float], palette: Palette, *, skip_first: bool
) -> tuple[list[Style], Text]:
    """A style for each position, and their legend."""
    peak = max(weights[1:] if skip_first else weights, default=1) or 1
    # Rounded before they are used, so that the legend gives the very limits.
    percents = [f"{100 * limit * peak:.2g}" for limit in SHARE_LIMITS]
    limits = [float(limit) / 100 for limit in percents]
    styles = [palette.weight[bisect_right(limits, weight)] for weight in weights]
    if skip_first:
        styles[0] = palette.muted
    labels = ["less", *(f"≥{limit}%" for limit in percents)]
    return styles, legend("attention", labels, palette.weight, palette)


def top_sources(
    weights: Sequence[float], tokens: Sequence[Token], canvas: Canvas, *, skip_first: bool
) -> list[Text]:
    """The largest weights by position, over the legend of the shaded text."""
    _, key = weight_styles(weights, canvas.palette, skip_first=skip_first)
    notes = [Text(), *canvas.prose(key)]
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
            token_label(tokens[position].piece),
            str(position),
            selects(position=position),
        )
        for position in heapq.nlargest(count, range(len(weights)), key=weights.__getitem__)
    ]
    title = Text.assemble(("Top sources", BOLD), ("  position, weight", canvas.palette.muted))
    return [title, *bar_chart(bars, chart, percent_tick), *notes]


def matrix_columns(width: int) -> int:
    """How many keys fit in a width."""
    return max(4, (width - MATRIX_MARGIN_COLUMNS) // 2)


def matrix_span(width: int, height: int) -> int:
    """How many tokens' matrix fits on a canvas."""
    return max(4, min(height - MATRIX_MARGIN_ROWS, matrix_columns(width)))


def _cell_size(count: int, canvas: Canvas) -> tuple[int, int]:
    widest = max(2, (canvas.width - MATRIX_MARGIN_COLUMNS) // count)
    tallest = (canvas.height - MATRIX_MARGIN_ROWS) // count
    height = max(1, min(tallest, widest // 2, TALLEST_CELL))
    return min(widest, 4 * height), height


def _key_axis(pieces: Sequence[bytes], first: int, cell_width: int) -> Text:
    """Tokens where the cells are wide enough for them, and otherwise positions."""
    if cell_width >= 6:
        labels = [Text(token_label(piece)) for piece in pieces]
        for label in labels:
            label.truncate(cell_width - 1, overflow="ellipsis")
            label.align("center", cell_width)
        return Text.assemble(*labels)
    digits = len(str(first + len(pieces) - 1))
    step = digits // cell_width + 1
    offset = (cell_width - 1) // 2
    ticks = {n * cell_width + offset: str(first + n) for n in range(0, len(pieces), step)}
    return Text(tick_labels(ticks))


def attention_grid(
    rows: Sequence[Sequence[float]],
    pieces: Sequence[bytes],
    first: int,
    canvas: Canvas,
    *,
    skip_first: bool = False,
) -> list[Text]:
    """A row for each query from position `first`. Its last weight is for all the keys before."""
    palette = canvas.palette
    count = len(rows)
    cell_width, cell_height = _cell_size(count, canvas)
    gutter = 1 if cell_height >= 3 else 0  # or large cells of one shade would run together
    rescaled = skip_first and not first
    margin = 7 if first else 3
    keys = _key_axis(pieces[:count], first, cell_width)
    keys.stylize(palette.muted)
    corner = "earlier" if first else ""
    lines = [
        Text.assemble((f"{'key':>{margin}} ", palette.muted), keys),
        canvas.muted(f"{corner:>{margin}}┌{'─' * (count * cell_width)}┐ query"),
    ]
    for position, (row, piece) in enumerate(zip(rows, pieces, strict=False), first):
        total = sum(row[1:]) if rescaled else 1
        shades = [SHADES[bisect_right(SHADE_LIMITS, w / (total or 1))] for w in row[:count]]
        if rescaled:
            shades[0] = "-"
        cells = "".join((shade * (cell_width - 2 * gutter)).ljust(cell_width) for shade in shades)
        for part in range(cell_height):
            labelled = part == (cell_height - gutter - 1) // 2
            filled = part < cell_height - gutter
            earlier = percent(row[-1]) + " " if first and labelled else ""
            line = Text.assemble(
                (f"{earlier:>{margin}}│", palette.muted),
                (cells if filled else " " * len(cells), palette.accent),
                ("│", palette.muted),
            )
            if labelled:
                line.append(f"{position:>4} ", palette.muted)
                line.append(token_label(piece), selects(position=position))
            lines.append(line)
    scale = Text()
    for shade, limit in zip(SHADES[1:], SHADE_LIMITS, strict=True):
        scale.append(shade, palette.accent)
        scale.append(f" ≥{limit:.0%}  ", palette.muted)
    whole = "what the first token leaves over" if rescaled else "the query's attention"
    scale.append(f"of {whole}", palette.muted)
    return [*lines, *canvas.prose(scale)]
