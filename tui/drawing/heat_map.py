"""A grid of numbers that fills its canvas, with labelled axes, a legend and a cursor."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from rich.cells import cell_len, set_cell_size
from rich.style import Style
from rich.text import Text

from glasschat.tui.drawing.canvas import Canvas, selects
from glasschat.tui.drawing.charts import tick_labels
from glasschat.tui.drawing.graphs import largest_by_size
from glasschat.tui.drawing.heat import Scale, cell_legend, heat_glyph, heat_style
from glasschat.tui.drawing.layout import spread
from glasschat.tui.drawing.palette import BOLD, CURSOR

type Cell = tuple[int, int]  # a row and a column
WIDEST_ROW_LABEL = 18
TOKEN_LABEL_WIDTH = 8  # wanted for each column's token
MOST_LABEL_ROWS = 4
PLAIN_CELL_WIDTH = 9  # at most, on a canvas with no height to fill
SHORTEST_LEGEND = 64  # cells; with twice that, the readout stands beside it


class Axis(NamedTuple):
    name: str
    labels: Sequence[str]
    of_tokens: bool = False  # then every label is shown, over several rows if need be


def numbered(name: str, numbers: Sequence[int]) -> Axis:
    return Axis(name, [str(number) for number in numbers])


@dataclass(frozen=True)
class HeatMap:
    values: Sequence[Sequence[float]]  # NaN leaves a cell empty
    rows: Axis
    columns: Axis
    scale: Scale
    readout: Callable[[int, int], str]  # says what a cell is, and its value
    fields: Callable[[int, int], Mapping[str, int | None]]  # that a click on it sets
    cursor: Cell | None = None
    number: Callable[[float], str] | None = None  # written in cells that have room
    word: Callable[[int, int], str] | None = None  # written in every cell, cut if need be
    narrowest_cell: int = 1

    def strongest(self, count: int) -> list[Cell]:
        """The cells furthest from zero, from the highest value to the lowest."""
        known = {
            (row, column): value
            for row, values in enumerate(self.values)
            for column, value in enumerate(values)
            if not math.isnan(value)
        }
        return largest_by_size(known, count)


def _in_view(count: int, room: int, cursor: int | None) -> range:
    """The last that fit, unless the cursor is before them."""
    start = max(0, count - room)
    if cursor is not None and cursor < start:
        start = max(0, cursor - room // 2)
    return range(start, min(count, start + room))


class _Drawing:
    def __init__(self, heat: HeatMap, canvas: Canvas) -> None:
        self._heat = heat
        self._canvas = canvas
        self._palette = canvas.palette
        row, column = heat.cursor or (None, None)
        labels = [*heat.rows.labels, heat.columns.name]
        if not heat.rows.of_tokens:
            labels.append(f"{heat.rows.name} {max(heat.rows.labels, key=len)}")
        self._margin = min(WIDEST_ROW_LABEL, canvas.width // 3, max(map(cell_len, labels))) + 1

        width = max(1, canvas.width - self._margin)
        room = max(1, width // heat.narrowest_cell)
        self._columns = _in_view(len(heat.columns.labels), room, column)
        count = len(self._columns)
        if not canvas.height:
            width = min(width, count * max(PLAIN_CELL_WIDTH, heat.narrowest_cell))
        self._pitch = width // count
        if self._pitch < 4:  # narrow cells of unequal width would look like a pattern
            width = self._pitch * count
        self._edges = [number * width // count for number in range(count + 1)]

        self._has_numbers = bool(heat.number and len(heat.number(heat.scale.limit)) < self._pitch)
        self._top = self._column_labels()
        rows = len(heat.rows.labels)
        below = 1 if canvas.width >= 2 * SHORTEST_LEGEND else 2
        height = max(2, canvas.height - len(self._top) - below) if canvas.height else rows
        # A half block has two colours, and so holds two rows.
        self._halved = rows > height and self._palette.colour and heat.word is None
        self._rows = _in_view(rows, 2 * height if self._halved else height, row)
        # Rows share out the height, as long as that leaves them about alike.
        filled = min(height, rows * max(3, self._pitch)) if height >= 1.5 * rows else rows
        self._heights = [(n + 1) * filled // rows - n * filled // rows for n in range(rows)]

    def lines(self) -> list[Text]:
        rows = self._rows
        if self._halved:
            body = [self._two_rows(row, min(row + 1, rows[-1])) for row in rows[::2]]
        else:
            body = [line for row in rows for line in self._row(row)]
        return [*self._top, *body, *self._footer()]

    def _column_labels(self) -> list[Text]:
        axis = self._heat.columns
        corner = self._in_margin(axis.name)
        if not axis.of_tokens:
            middles = (start + (self._pitch - 1) // 2 for start in self._edges)
            ticks = dict(zip(middles, (axis.labels[n] for n in self._columns), strict=False))
            step = max(map(len, ticks.values())) // self._pitch + 1
            room = self._canvas.width - self._margin
            whole = {x: n for x, n in list(ticks.items())[::step] if x + len(n) // 2 < room}
            return [self._canvas.muted(corner + tick_labels(whole))]
        depth = min(MOST_LABEL_ROWS, len(self._columns), -(-TOKEN_LABEL_WIDTH // self._pitch))
        lines = [self._canvas.muted(self._in_margin("")) for _ in range(depth - 1)]
        lines.append(self._canvas.muted(corner))
        for number, column in enumerate(self._columns):
            line = lines[number % depth]
            line.pad_right(self._margin + self._edges[number] - line.cell_len)
            is_cursor = self._heat.cursor is not None and self._heat.cursor[1] == column
            label = Text(axis.labels[column], self._palette.heading if is_cursor else "")
            room = min(depth * self._pitch - 1, self._canvas.width - line.cell_len)
            label.truncate(max(1, room), overflow="ellipsis")
            line.append_text(label)
        return lines

    def _in_margin(self, label: str) -> str:
        room = self._margin - 1
        if cell_len(label) > room:
            label = set_cell_size(label, max(0, room - 1)) + "…"
        return " " * (room - cell_len(label)) + label + " "

    def _row_label(self, row: int) -> Text:
        heat = self._heat
        style = Style() if heat.rows.of_tokens else self._palette.muted
        if heat.cursor and heat.cursor[0] == row:
            style = self._palette.heading
        label = heat.rows.labels[row]
        if row == self._rows[0] and not heat.rows.of_tokens:
            label = heat.rows.name + label.rjust(self._margin - 1 - len(heat.rows.name))
        return Text.assemble((self._in_margin(label), style))

    def _widths(self) -> list[tuple[int, int]]:
        edges = self._edges
        return [(column, edges[n + 1] - edges[n]) for n, column in enumerate(self._columns)]

    def _style(self, row: int, column: int) -> Style:
        heat = self._heat
        value = heat.values[row][column]
        if (row, column) == heat.cursor:
            return CURSOR
        if math.isnan(value) or not self._palette.colour:
            return Style()
        return heat_style(value, heat.scale, self._palette)

    def _content(self, row: int, column: int, width: int, *, labelled: bool) -> str:
        heat = self._heat
        value = heat.values[row][column]
        if math.isnan(value):
            return " " * width
        label = heat.word(row, column) if heat.word else ""
        if heat.number and self._has_numbers:
            label = heat.number(value).replace("+0.00", "0")
        plain = not self._palette.colour
        if not labelled or not label:
            if plain:
                gap = int(width > 2)
                shaded = abs(value) if self._has_numbers else value
                return heat_glyph(shaded, heat.scale) * (width - gap) + " " * gap
            is_clear = value < 0 and heat.scale.share(value) > 0.25
            return ("−" if labelled and is_clear else "").center(width)
        shade = heat_glyph(abs(value), heat.scale) if plain and width > 1 else ""
        shade = shade.replace("·", " ")  # which would read as a token's space
        room = width - len(shade)
        if cell_len(label) >= room > 3 and heat.word:  # or it would run into the next
            label = set_cell_size(label, room - 2) + "…"
        indent = 0 if plain or heat.columns.of_tokens else (room - cell_len(label)) // 2
        return shade + set_cell_size(" " * indent + label, room)

    def _row(self, row: int) -> list[Text]:
        cells = [
            (column, width, self._style(row, column) + selects(**self._heat.fields(row, column)))
            for column, width in self._widths()
        ]

        def line(start: Text, *, labelled: bool) -> Text:
            for column, width, style in cells:
                start.append(self._content(row, column, width, labelled=labelled), style)
            return start

        middle = line(self._row_label(row), labelled=True)
        if (height := self._heights[row]) == 1:
            return [middle]
        lines = [line(Text(self._in_margin("")), labelled=False)] * height
        lines[(height - 1) // 2] = middle
        return lines

    def _half_colour(self, row: int, column: int) -> str:
        if (row, column) == self._heat.cursor:
            return "#ffffff" if self._palette.dark else "#000000"
        shade = self._style(row, column).bgcolor
        return shade.name if shade else self._palette.background_colour

    def _two_rows(self, upper: int, lower: int) -> Text:
        cursor = self._heat.cursor
        line = self._row_label(lower if cursor and cursor[0] == lower else upper)
        for column, width in self._widths():
            above = self._half_colour(upper, column)
            below = self._half_colour(lower, column) if lower > upper else None
            target = selects(**self._heat.fields(upper, column))
            line.append("▀" * width, Style(color=above, bgcolor=below) + target)
        return line

    def _footer(self) -> list[Text]:
        heat = self._heat
        canvas = self._canvas
        readout = Text()
        if heat.cursor:
            readout.append(heat.readout(*heat.cursor), BOLD)
        elif strongest := heat.strongest(1):
            readout.append("Strongest: ", self._palette.muted).append(heat.readout(*strongest[0]))
        sides = {"rows": (heat.rows, self._rows), "columns": (heat.columns, self._columns)}
        for name, (axis, shown) in sides.items():
            if len(shown) < len(axis.labels):
                counts = f"{len(shown)} of {len(axis.labels):,}"
                readout.append(f" · {counts} {name}", self._palette.muted)
        scale = heat.scale
        if self._has_numbers and not self._palette.colour:  # each number has its own sign
            scale = scale._replace(is_signed=False)
        if canvas.height and canvas.width >= 2 * SHORTEST_LEGEND:
            legend = cell_legend(scale, canvas.width // 2, self._palette)
            return [spread(readout, legend, canvas.width)]
        return [readout, cell_legend(scale, canvas.width, self._palette)]


def heat_map_lines(heat: HeatMap, canvas: Canvas) -> list[Text]:
    """On a canvas of no height, it takes a line for each row."""
    return _Drawing(heat, canvas).lines()
