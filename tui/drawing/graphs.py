"""Charts with axes and a scale, which fill the canvas that they are given."""

import heapq
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from rich.cells import cell_len
from rich.style import Style
from rich.text import Text

from glasschat.tui.drawing.canvas import Canvas
from glasschat.tui.drawing.charts import HEIGHTS, bar, ruler, tick_labels

Y_LABEL_WIDTH = 5
ROUND_NUMBERS = (1, 1.2, 1.6, 2, 3, 4, 5, 6, 8, 10)
USUAL_LABEL_WIDTH = 12  # always left free, so that bars keep their length as short labels change


class Bar(NamedTuple):
    value: float
    printed: str  # the value, as it is to be read
    label: str
    margin: str = ""  # at the start of the row, such as a position
    style: Style = Style()  # of the whole row


def largest_by_size[Key](values: Mapping[Key, float], count: int) -> list[Key]:
    """The keys of the values furthest from zero, from the highest value to the lowest."""
    chosen = heapq.nlargest(count, values, key=lambda key: abs(values[key]))
    return sorted(chosen, key=values.__getitem__, reverse=True)


def percent_tick(share: float) -> str:
    return f"{100 * share:g}%"


def round_up(value: float) -> float:
    """A round number for an axis to end at."""
    if value <= 0:
        return 0
    magnitude = 10.0 ** math.floor(math.log10(value))
    leading = round(value / magnitude, 4)  # a cosine of 1.0000001 ends at 1
    return magnitude * next(number for number in ROUND_NUMBERS if number >= leading)


def leftward_bar(cells: float, width: int) -> str:
    whole, half = divmod(round(2 * min(cells, width)), 2)
    tip = "▐" if half else ""
    return (tip + "█" * whole).rjust(width)


class _RowChart:
    """What bar and dot charts share: a scale on top, and each value printed before its mark."""

    def __init__(self, bars: Sequence[Bar], canvas: Canvas) -> None:
        self._bars = bars
        self._canvas = canvas
        self._margin_width = max(len(each.margin) for each in bars)
        self._printed_width = max(6, *(len(each.printed) for each in bars)) + 1
        self._indent = self._margin_width + self._printed_width + 1
        label_width = max(USUAL_LABEL_WIDTH, *(cell_len(each.label) for each in bars))
        self.cells = max(4, canvas.width - self._indent - min(label_width, canvas.width // 3) - 3)

    def lines(self, marks: Sequence[Text], ticks: Mapping[int, str], origin: int) -> list[Text]:
        """`ticks` and `origin`, where the upright axis stands, count cells from the left."""
        canvas = self._canvas
        labels = {self._indent + cell: label for cell, label in ticks.items()}
        notches = dict.fromkeys(labels, "┴") | {self._indent + origin: "┼"}
        axis = ruler(self._indent, self._indent + self.cells, notches)
        lines = [canvas.muted(tick_labels(labels)), canvas.muted(axis)]
        spaced = canvas.height >= len(lines) + 2 * len(marks)
        for each, mark in zip(self._bars, marks, strict=True):
            if spaced:
                lines.append(canvas.muted(" " * (self._indent + origin) + "│"))
            line = Text.assemble(
                (each.margin.rjust(self._margin_width), canvas.palette.muted),
                each.printed.rjust(self._printed_width) + " ",
                mark,
                " " + each.label,
            )
            line.stylize(each.style)
            line.truncate(canvas.width, overflow="ellipsis")
            lines.append(line)
        return lines


def bar_chart(
    bars: Sequence[Bar],
    canvas: Canvas,
    tick: Callable[[float], str] = "{:g}".format,
    *,
    reach: float = 0,
) -> list[Text]:
    """Bars from zero, each with its label at its tip. The scale goes at least to `reach`."""
    if not bars:
        return []
    palette = canvas.palette
    chart = _RowChart(bars, canvas)
    lengths = [each.value if math.isfinite(each.value) else 0 for each in bars]
    low = -round_up(-min(lengths))
    high = round_up(max(reach, *lengths))
    cells_per_unit = chart.cells / (high - low or 1)
    left = round(-low * cells_per_unit)
    right = chart.cells - left
    ticks = {left: "0"}
    for value in (high, low, high / 2, low / 2):
        ticks.setdefault(left + round(value * cells_per_unit), tick(value))
    marks = [
        Text.assemble(
            (leftward_bar(max(0, -length * cells_per_unit), left), palette.negative),
            ("│", palette.muted),
            (bar(length * cells_per_unit / max(right, 1), right).rstrip(), palette.accent),
        )
        for length in lengths
    ]
    return chart.lines(marks, ticks, left)


def dot_chart(bars: Sequence[Bar], canvas: Canvas) -> list[Text]:
    """For scores of which only the differences matter, so that a bar from zero would mislead."""
    chart = _RowChart(bars, canvas)
    finite = [each.value for each in bars if math.isfinite(each.value)]
    low = math.ceil(min(finite, default=0)) - 1
    high = math.ceil(max(finite, default=0))

    def cell(value: float) -> int:
        return round((value - low) / (high - low) * chart.cells)

    marks = []
    for each in bars:
        mark = canvas.muted("│")
        if math.isfinite(each.value):
            mark.append("┈" * (cell(each.value) - 1), canvas.palette.muted)
            mark.append("●", canvas.palette.accent)
        marks.append(mark)
    ticks = {cell(value): f"{value:g}" for value in (low, high, (low + high) / 2)}
    return chart.lines(marks, ticks, 0)


def _y_axis(label: str | None, canvas: Canvas) -> Text:
    mark = "│" if label is None else "┤"
    return canvas.muted(f"{label or '':>{Y_LABEL_WIDTH}} {mark}")


class _ColumnChart:
    """What column charts share: columns that fill the width, and an axis that numbers them."""

    def __init__(self, values: Sequence[float], canvas: Canvas) -> None:
        self._canvas = canvas
        self.rows = max(2, canvas.height - 2)
        cells = max(1, canvas.width - Y_LABEL_WIDTH - 2)
        count = min(len(values), cells)
        self._pitch = cells // count
        self._gap = int(self._pitch > 2)
        self._starts = [column * cells // count for column in range(count + 1)]
        self._edges = [column * len(values) // count for column in range(count + 1)]
        # Where columns must share a cell, it shows the tallest.
        self.values = [max(values[start:stop], key=abs) for start, stop in pairwise(self._edges)]

    def row(self, label: str | None, glyphs: Iterable[str], style: Style) -> Text:
        widths = (stop - start for start, stop in pairwise(self._starts))
        pairs = zip(glyphs, widths, strict=True)
        columns = "".join((glyph * (width - self._gap)).ljust(width) for glyph, width in pairs)
        return _y_axis(label, self._canvas).append(columns, style)

    def rising(self, heights: Sequence[float], labels: Mapping[int, str], rows: int) -> list[Text]:
        """`heights`, and the keys of `labels`, are in rows."""
        lines = []
        for row in range(rows, 0, -1):
            eighths = (max(0, min(8, round(8 * height) - 8 * (row - 1))) for height in heights)
            glyphs = (HEIGHTS[eighth] for eighth in eighths)
            lines.append(self.row(labels.get(row), glyphs, self._canvas.palette.accent))
        return lines

    def axis(self, label: str, name: str, corner: str = "└") -> tuple[Text, Text]:
        """Its line, and its numbers."""
        origin = Y_LABEL_WIDTH + 1
        count = len(self.values)
        step = 1 if self._pitch > 3 else 2 if self._pitch > 1 else 5
        middle = origin + 1 + (self._pitch - self._gap - 1) // 2
        ticks = {middle + self._starts[n]: str(self._edges[n]) for n in range(0, count, step)}
        marks = {origin: corner} | dict.fromkeys(ticks, "┬")
        line = ruler(origin, origin + self._starts[-1], marks)
        return (
            self._canvas.muted(label.rjust(Y_LABEL_WIDTH) + line[Y_LABEL_WIDTH:]),
            self._canvas.muted(name.rjust(Y_LABEL_WIDTH) + tick_labels(ticks)[Y_LABEL_WIDTH:]),
        )


def column_chart(
    shares: Sequence[float], y_labels: Mapping[float, str], x_name: str, canvas: Canvas
) -> list[Text]:
    """A column for each share of the full height, numbered from 0. Labels are keyed by share."""
    chart = _ColumnChart(shares, canvas)
    labels = {round(share * chart.rows): label for share, label in y_labels.items()}
    heights = [share * chart.rows for share in chart.values]
    return [*chart.rising(heights, labels, chart.rows), *chart.axis(labels.get(0, ""), x_name)]


def signed_column_chart(values: Sequence[float], x_name: str, canvas: Canvas) -> list[Text]:
    """Columns that rise and fall from a zero line, on one scale, numbered from 0."""
    chart = _ColumnChart(values, canvas)
    high = max(0, *values)
    low = max(0, *(-value for value in values))
    splits = range(chart.rows + 1)

    def unit_for(above: int) -> float:
        sides = (high, above), (low, chart.rows - above)
        return max(
            (reach / rows if rows else math.inf for reach, rows in sides if reach), default=1
        )

    above = min(reversed(splits), key=unit_for)
    below = chart.rows - above
    unit = round_up(unit_for(above))
    heights = [value / unit for value in chart.values]
    falling = []
    for row in range(1, below + 1):
        halves = (max(0, min(2, round(-2 * height) - 2 * (row - 1))) for height in heights)
        label = f"{-row * unit:.3g}" if row == below else None
        falling.append(chart.row(label, (" ▀█"[half] for half in halves), canvas.palette.negative))
    line, numbers = chart.axis("0", x_name, "┼" if below else "└")
    return [*chart.rising(heights, {above: f"{above * unit:.3g}"}, above), line, *falling, numbers]
