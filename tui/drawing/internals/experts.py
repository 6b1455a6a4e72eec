"""Which experts a token used in each layer, and which each token used in one layer."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from rich.text import Text

from glasschat.engine.inspection.results import Choice, TokenExperts
from glasschat.tui.drawing.canvas import Canvas, selects
from glasschat.tui.drawing.heat import scale_for
from glasschat.tui.drawing.heat_map import WIDEST_ROW_LABEL, Axis, HeatMap, heat_map_lines, numbered
from glasschat.tui.drawing.internals.names import token_rows
from glasschat.tui.drawing.palette import BOLD
from glasschat.tui.text import percent

type Fields = Callable[[int], Mapping[str, int | None]]  # that a click on a row sets
MARGIN_ROWS = 6  # for the axis, the scale and the notes


def choice_list(choices: Sequence[Choice]) -> str:
    return ", ".join(f"{choice.expert} at {percent(choice.share)}" for choice in choices)


def _listed(
    rows: Sequence[Sequence[Choice]], axis: Axis, fields: Fields, canvas: Canvas
) -> list[Text]:
    margin = max(map(len, [axis.name, *axis.labels]))
    lines = [canvas.muted(f"{axis.name:>{margin}} │ experts, the likeliest first")]
    for row, (label, choices) in enumerate(zip(axis.labels, rows, strict=True)):
        line = canvas.muted(f"{label:>{margin}} │ ").append(choice_list(choices))
        line.stylize(selects(**fields(row)))
        line.truncate(canvas.width, overflow="ellipsis")
        lines.append(line)
    return lines


def _grid(
    rows: Sequence[Sequence[Choice]], axis: Axis, fields: Fields, count: int, canvas: Canvas
) -> list[Text]:
    """A column for each expert. If there are too many for that, their numbers are listed."""
    if count > canvas.width - WIDEST_ROW_LABEL - 1:
        return _listed(rows, axis, fields, canvas)
    values = [[shares.get(expert, 0.0) for expert in range(count)] for shares in map(dict, rows)]

    def readout(row: int, expert: int) -> str:
        return f"{axis.name} {axis.labels[row]}, expert {expert}: {percent(values[row][expert])}"

    heat = HeatMap(
        values,
        axis,
        numbered("expert", range(count)),
        scale_for((share for row in values for share in row), "the router's share"),
        readout,
        lambda row, _: fields(row),
        number=lambda share: f"{share:.0%}" if share else "",
    )
    return heat_map_lines(heat, canvas)


def _with_last_in_full(
    name: str, choices: Sequence[Choice], draw: Callable[[Canvas], list[Text]], canvas: Canvas
) -> list[Text]:
    note = canvas.prose(Text.assemble((f"{name} used", BOLD), " ", choice_list(choices)))
    return draw(canvas.without(note)) + note


def experts_by_layer(used: TokenExperts, count: int, canvas: Canvas) -> list[Text]:
    layers = list(used)
    rows = list(used.values())
    draw = partial(_grid, rows, numbered("layer", layers), lambda n: {"layer": layers[n]}, count)
    return _with_last_in_full(f"Layer {layers[-1]}", rows[-1], draw, canvas)


def experts_by_token(
    used: Sequence[TokenExperts],
    pieces: Sequence[bytes],
    first: int,
    layer: int,
    count: int,
    canvas: Canvas,
) -> list[Text]:
    """A row for each token from position `first`."""
    positions = range(first, first + len(used))
    rows = [token[layer] for token in used]
    axis = token_rows("token", pieces, positions)
    draw = partial(_grid, rows, axis, lambda n: {"position": positions[n]}, count)
    return _with_last_in_full(f"Position {positions[-1]}", rows[-1], draw, canvas)
