"""Which parts of the model raised a token's logit, and which lowered it."""

import math
from dataclasses import replace

from rich.text import Text

from glasschat.engine.inspection.maps import Pushes
from glasschat.tui.drawing.canvas import Canvas
from glasschat.tui.drawing.graphs import Bar, largest_by_size
from glasschat.tui.drawing.heat import scale_for, signed
from glasschat.tui.drawing.heat_map import Axis, HeatMap
from glasschat.tui.drawing.internals.head_maps import BESIDE_FROM, HeadCursor, by_head, map_and_list
from glasschat.tui.drawing.internals.names import lead_name, part_name
from glasschat.tui.drawing.layout import wrapped
from glasschat.weights.spec import ModelSpec

NAMED_IN_A_LINE = 6


def strongest_parts(pushes: Pushes, spec: ModelSpec, count: int) -> list[Bar]:
    parts = pushes.parts
    return [
        Bar(parts[part], signed(parts[part]), part_name(part, spec))
        for part in largest_by_size(parts, count)
    ]


def _map(pushes: Pushes, spec: ModelSpec, cursor: HeadCursor) -> HeatMap:
    """Under the heads, a row for recurrent mixers if there are any, and one for feed-forwards."""
    blocks = ["mlp"] if len(spec.attention_layers) == len(spec.layers) else ["attention", "mlp"]
    names = [*map(str, range(spec.heads)), *blocks]
    layers = range(len(spec.layers))
    grid = [[pushes.parts.get(f"{n}.{name}", math.nan) for name in names] for n in layers]
    scale = scale_for((push for layer in grid for push in layer), "logits", is_signed=True)

    def readout(row: int, layer: int) -> str:
        part = f"{layer}.{names[row]}"
        if part not in pushes.parts:
            return f"There is no part {part} of its own."
        return f"{part_name(part, spec)}: {signed(pushes.parts[part])}"

    labels = [name.replace("attention", "recurrent") for name in names]

    def fields(row: int, layer: int) -> dict[str, int | None]:
        return {"layer": layer, "head": row if row < spec.heads else None}

    layer, head = cursor
    heat = by_head(grid, scale, (layer, len(names) - 1 if head is None else head), signed)
    return replace(heat, rows=Axis("head", labels), readout=readout, fields=fields, number=signed)


def _in_two_lines(pushes: Pushes, spec: ModelSpec, canvas: Canvas) -> list[Text]:
    bars = strongest_parts(pushes, spec, len(pushes.parts))
    up = [bar for bar in bars if bar.value > 0]
    down = [bar for bar in reversed(bars) if bar.value < 0]
    lines = []
    for title, side in (("pushed it up  ", up), ("pushed it down", down)):
        named = [f"{bar.label} {bar.printed}" for bar in side[:NAMED_IN_A_LINE]]
        while len(", ".join(named)) > canvas.width - len(title) - 2 and len(named) > 1:
            named.pop()
        lines.append(canvas.muted(title).append(f"  {', '.join(named)}"))
    return lines


def pushes_lines(pushes: Pushes, spec: ModelSpec, cursor: HeadCursor, canvas: Canvas) -> list[Text]:
    cap = ", before the soft cap" if pushes.capped else ""
    summary = (
        f"Direct shares of {lead_name(pushes.pair)}. All {len(pushes.parts):,} parts add up to "
        f"it, {pushes.lead:.2f}, with the final norm's scale held fixed{cap}."
    )
    lines = wrapped(summary, canvas.width, canvas.palette.muted)
    if canvas.height and canvas.width < BESIDE_FROM:
        lines += _in_two_lines(pushes, spec, canvas)
    heat = _map(pushes, spec, cursor)
    rest = canvas.without(lines)
    return lines + map_and_list(heat, lambda count: strongest_parts(pushes, spec, count), rest)
