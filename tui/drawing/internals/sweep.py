"""A sweep's map, as far as it has got."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from rich.text import Text

from glasschat.engine.inspection.maps import Sweep
from glasschat.engine.parts import BLOCKS
from glasschat.tui.drawing.canvas import Canvas
from glasschat.tui.drawing.graphs import Bar, bar_chart
from glasschat.tui.drawing.heat import scale_for, signed, text_legend
from glasschat.tui.drawing.heat_map import Axis, HeatMap
from glasschat.tui.drawing.internals.head_maps import by_head, map_and_list, strongest_bars
from glasschat.tui.drawing.internals.names import lead_name, token_at, token_rows
from glasschat.tui.drawing.internals.shaded_text import shaded_text, strongest_tokens
from glasschat.tui.drawing.layout import wrapped
from glasschat.tui.drawing.palette import BOLD
from glasschat.tui.text import plural

SUBJECTS = {
    "heads": "Each head",
    "blocks": "Each block",
    "residual": "The stream at each place",
    "tokens": "Each token",
}
VERBS = {
    "zero": "zeroed",
    "mean": "set to its mean",
    "patch": "patched into the other prompt",
    "hide": "hidden from attention",
}
PLAIN_BARS = 10


class SweepCursor(NamedTuple):
    layer: int | None = None
    head: int | None = None
    block: int | None = None
    source: int | None = None


def _title(sweep: Sweep, canvas: Canvas) -> list[Text]:
    where = ""
    if sweep.positions.start:
        where = f", in the last {plural(len(sweep.positions), 'token')}"
    if sweep.corrupt_lead is None:
        measure = f"the change in {lead_name(sweep.pair)}, which is {sweep.lead:.2f}"
    else:
        ends = f"{sweep.corrupt_lead:.2f} there, {sweep.lead:.2f} here"
        measure = f"the share recovered of {lead_name(sweep.pair)} ({ends})"
    title = Text.assemble((f"{SUBJECTS[sweep.over]} {VERBS[sweep.method]}{where}", BOLD))
    title.append(f": {measure}.")
    if sweep.done < sweep.total:
        title.append(f" {sweep.done:,} of {sweep.total:,} run.", canvas.palette.accent)
    return wrapped(title, canvas.width)


def _map(
    sweep: Sweep, pieces: Sequence[bytes], cursor: SweepCursor
) -> tuple[HeatMap, Callable[[int, int], str]]:
    """And the name of each cell."""
    grid = sweep.values.tolist()
    unit = "recovered" if sweep.method == "patch" else "logits"
    scale = scale_for((value for layer in grid for value in layer), unit, is_signed=True)
    positions = sweep.positions

    def name(row: int, layer: int) -> str:
        if sweep.over == "residual":
            return f"layer {layer}, {token_at(pieces, positions[row])}"
        return f"{'head ' if sweep.over == 'heads' else ''}{sweep.part(layer, row)}"

    def readout(row: int, layer: int) -> str:
        value = grid[layer][row]
        return f"{name(row, layer)}: {'not run' if math.isnan(value) else f'{value:+.3f} {unit}'}"

    if sweep.over == "heads":
        heat = by_head(grid, scale, (cursor.layer, cursor.head), signed)
    elif sweep.over == "blocks":
        heat = replace(
            by_head(grid, scale, (cursor.layer, cursor.block), signed),
            rows=Axis("block", BLOCKS),
            fields=lambda row, layer: {"layer": layer, "block": row},
        )
    else:
        row = next((n for n, position in enumerate(positions) if position == cursor.source), None)
        heat = replace(
            by_head(grid, scale, (cursor.layer, row), signed),
            rows=token_rows("token", pieces, positions),
            fields=lambda row, layer: {"layer": layer, "source": positions[row]},
        )
    return replace(heat, readout=readout, number=signed), name


def _by_token(sweep: Sweep, pieces: Sequence[bytes], canvas: Canvas) -> list[Text]:
    each = zip(sweep.positions, sweep.values.tolist(), strict=True)
    values = {position: value for position, value in each if not math.isnan(value)}
    scale = scale_for(values.values(), "logits", is_signed=True)
    lines = shaded_text(pieces, values, scale, canvas._replace(height=-(-canvas.height // 3)))
    lines += [text_legend(scale, canvas.width, canvas.palette), Text()]
    chart = canvas.without(lines)
    count = max(3, chart.height - 2) if canvas.height else PLAIN_BARS
    return lines + bar_chart(strongest_tokens(pieces, values, count), chart)


def sweep_lines(
    sweep: Sweep, pieces: Sequence[bytes], cursor: SweepCursor, canvas: Canvas
) -> list[Text]:
    title = _title(sweep, canvas)
    if sweep.over == "tokens":
        return title + _by_token(sweep, pieces, canvas.without(title))
    heat, name = _map(sweep, pieces, cursor)

    def bars(count: int) -> list[Bar]:
        return strongest_bars(heat, name, signed, count)

    return title + map_and_list(heat, bars, canvas.without(title))
