"""Maps with a column for each layer and a row for each head."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from rich.text import Text

from glasschat.tui.drawing.canvas import Canvas, selects
from glasschat.tui.drawing.graphs import Bar, bar_chart, percent_tick
from glasschat.tui.drawing.heat import Scale, scale_for
from glasschat.tui.drawing.heat_map import HeatMap, heat_map_lines, numbered
from glasschat.tui.drawing.internals.names import token_at
from glasschat.tui.drawing.layout import side_by_side
from glasschat.tui.drawing.palette import BOLD
from glasschat.tui.text import percent

type Grid = Sequence[Sequence[float]]  # [layer][head]
type HeadCursor = tuple[int | None, int | None]  # a layer and a head
BESIDE_FROM = 140  # columns from which the largest values are listed beside a map
LIST_WIDTH = 46


def by_head(grid: Grid, scale: Scale, cursor: HeadCursor, value: Callable[[float], str]) -> HeatMap:
    rows = [list(row) for row in zip(*grid, strict=True)]
    layer, head = cursor

    def readout(head: int, layer: int) -> str:
        number = rows[head][layer]
        return f"head {layer}.{head}: {'no value' if math.isnan(number) else value(number)}"

    return HeatMap(
        rows,
        numbered("head", range(len(rows))),
        numbered("layer", range(len(grid))),
        scale,
        readout,
        lambda head, layer: {"layer": layer, "head": head},
        None if layer is None or head is None or head >= len(rows) else (head, layer),
    )


def strongest_bars(
    heat: HeatMap, name: Callable[[int, int], str], value: Callable[[float], str], count: int
) -> list[Bar]:
    bars = []
    for row, column in heat.strongest(count):
        number = heat.values[row][column]
        target = selects(**heat.fields(row, column))
        bars.append(Bar(number, value(number), name(row, column), style=target))
    return bars


def map_and_list(heat: HeatMap, bars: Callable[[int], Sequence[Bar]], canvas: Canvas) -> list[Text]:
    """`bars` gives so many of the largest values. They take what room the map leaves."""
    tick = "{:g}".format if heat.scale.is_signed else percent_tick
    if not canvas.height:
        return [*heat_map_lines(heat, canvas), Text(), *bar_chart(bars(10), canvas, tick)]
    if canvas.width < BESIDE_FROM:
        lines = heat_map_lines(heat, canvas)
        rest = canvas.without(lines)
        return lines + bar_chart(bars(rest.height - 2), rest, tick) if rest.height > 4 else lines
    width = canvas.width - max(LIST_WIDTH, canvas.width // 4) - 3
    side = canvas.sized(width=canvas.width - width - 3, height=canvas.height - 1)
    listed = [Text.assemble(("Largest", BOLD)), *bar_chart(bars(side.height - 2), side, tick)]
    return side_by_side(heat_map_lines(heat, canvas.sized(width=width)), listed, width)


def links_lines(
    grid: Grid, pieces: Sequence[bytes], query: int, key: int, cursor: HeadCursor, canvas: Canvas
) -> list[Text]:
    scale = scale_for((weight for heads in grid for weight in heads), "of the head's attention")
    heat = replace(by_head(grid, scale, cursor, percent), number="{:.0%}".format)
    question = f"Which heads look from {token_at(pieces, query)} to {token_at(pieces, key)}?"
    title = canvas.prose(question, BOLD)

    def bars(count: int) -> list[Bar]:
        return strongest_bars(heat, lambda head, layer: f"head {layer}.{head}", percent, count)

    return title + map_and_list(heat, bars, canvas.without(title))
