"""Vectors as rows of columns, one over another, so that their numbers line up."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from rich.style import Style
from rich.text import Text

from glasschat.tui.drawing.canvas import Canvas
from glasschat.tui.drawing.charts import HEIGHTS, tick_labels
from glasschat.tui.drawing.graphs import round_up
from glasschat.tui.drawing.layout import spread
from glasschat.tui.drawing.palette import BOLD
from glasschat.tui.drawing.walk.journey import Journey, Lesson

AXIS_WIDTH = 8
FEWEST_ROWS = 3  # a title, and a row for each sign
MOST_ROWS_A_SIDE = 12
TICK_EVERY = 8
NARROWEST_WITH_GAPS = 60
DEPTHS = " ▔▔▀▀▀███"  # by eighths: blocks that hang from the top come in only three sizes


class Panel(NamedTuple):
    title: str
    values: Sequence[float]  # the first of them
    length: int


def whole(title: str, values: Sequence[float]) -> Panel:
    return Panel(title, values, len(values))


def room_for(count: int, canvas: Canvas) -> bool:
    return canvas.height > count * FEWEST_ROWS


def limit_of(panels: Sequence[Panel], count: int | None = None) -> float:
    return round_up(max(abs(value) for panel in panels for value in panel.values[:count])) or 1


class _Columns:
    def __init__(self, panels: Sequence[Panel], canvas: Canvas) -> None:
        self._canvas = canvas
        cells = max(1, canvas.width - AXIS_WIDTH)
        known = min(len(panel.values) for panel in panels)
        # A vector that must be cut anyway is cut to where its columns can stand apart.
        fits = max(panel.length for panel in panels) <= min(cells, known)
        apart = cells // 2 if cells >= NARROWEST_WITH_GAPS else cells
        self.count = known if fits else min(known, apart)
        pitch = cells // self.count
        self._gap = int(pitch > 1)
        width = pitch * self.count if self._gap else cells
        self._edges = [n * width // self.count for n in range(self.count + 1)]

    def _row(self, label: str, glyphs: Iterable[str], style: Style, blank: str = " ") -> Text:
        muted = self._canvas.palette.muted
        line = self._canvas.muted(f"{label:>{AXIS_WIDTH - 2}} {'┤' if label else '│'}")
        for glyph, (start, stop) in zip(glyphs, pairwise(self._edges), strict=True):
            filled = 0 if glyph == " " else stop - start - self._gap
            line.append(glyph * filled, style)
            line.append(blank * (stop - start - filled), muted)
        return line

    def panel(self, panel: Panel, side: int, limit: float) -> list[Text]:
        """`side` is the number of rows for each sign."""
        palette = self._canvas.palette
        eighths = [round(value / limit * side * 8) for value in panel.values[: self.count]]
        rising = []
        falling = []
        for row in range(side):
            is_last = row == side - 1
            up = (HEIGHTS[max(0, min(8, n - 8 * row))] for n in eighths)
            down = (DEPTHS[max(0, min(8, -n - 8 * row))] for n in eighths)
            label = f"{limit:+.4g}" if is_last else "" if row else "0"
            rising.append(self._row(label, up, palette.accent, " " if row else "_"))
            falling.append(self._row(f"{-limit:+.4g}" if is_last else "", down, palette.negative))
        return [self._title(panel), *reversed(rising), *falling]

    def _title(self, panel: Panel) -> Text:
        title = Text.assemble((panel.title, BOLD))
        first = ", ".join(f"{round(value, 3) + 0.0:.3g}" for value in panel.values[:2])
        sizes = f"{panel.length:,} numbers"
        if self.count < panel.length:
            sizes = f"{self.count} of {sizes}"
        for facts in (f"{sizes}: {first}, …", sizes):
            if title.cell_len + len(facts) + 2 <= self._canvas.width:
                return spread(title, self._canvas.muted(facts), self._canvas.width)
        return title

    def numbering(self) -> Text:
        ticks = {AXIS_WIDTH + self._edges[n]: str(n) for n in range(0, self.count - 1, TICK_EVERY)}
        return self._canvas.muted("number" + tick_labels(ticks)[len("number") :])


def vector_lines(
    panels: Sequence[Panel], canvas: Canvas, *, alike: bool = False, limit: float = 0
) -> list[Text]:
    """With `alike` they share a scale, which `limit` may set. Else each has its own."""
    columns = _Columns(panels, canvas)
    rows = canvas.height - 1 - len(panels)
    side = max(1, min(MOST_ROWS_A_SIDE, rows // len(panels) // 2))
    spaced = rows - 2 * side * len(panels) >= len(panels) - 1
    lines: list[Text] = []
    for panel in panels:
        if lines and spaced:
            lines.append(Text())
        reach = limit or limit_of(panels if alike else [panel], columns.count)
        lines += columns.panel(panel, side, reach)
    return [*lines, columns.numbering()]


def with_vectors(
    words: str, journey: Journey, titles: dict[str, str], *, alike: bool = False
) -> Lesson:
    """Over a picture of those of the walk's vectors that this model has."""
    vectors = journey.walk.vectors
    panels = [
        Panel(title, vectors[name].values, vectors[name].length)
        for name, title in titles.items()
        if name in vectors
    ]
    return Lesson(words, lambda canvas: vector_lines(panels, canvas, alike=alike))
