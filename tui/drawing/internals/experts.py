"""Which experts a token used in each layer, and which each token used in one layer."""

from bisect import bisect_right
from collections.abc import Sequence
from typing import NamedTuple

from rich.style import Style
from rich.text import Text

from glasschat.engine.inspection.results import Choice, TokenExperts
from glasschat.tui.drawing.canvas import Canvas, selects
from glasschat.tui.drawing.charts import tick_labels
from glasschat.tui.drawing.palette import BOLD
from glasschat.tui.drawing.text import percent, token_label

SHADES = "░▒▓█"
SHARE_LIMITS = (0.1, 0.2, 0.4)
MARGIN = 9
LABEL_WIDTH = 24  # left free beside the grid
WIDEST_CELL = 4
NUMBER_WIDTH = 4
CHOICE_WIDTH = len("255 at 12.3%, ")
MARGIN_ROWS = 7  # for the axis, the scale and the notes


class _Row(NamedTuple):
    number: int
    choices: Sequence[Choice]
    label: str
    target: Style


def choice_list(choices: Sequence[Choice]) -> str:
    return ", ".join(f"{choice.expert} at {percent(choice.share)}" for choice in choices)


def _cells(choices: Sequence[Choice], count: int, pitch: int, canvas: Canvas) -> Text:
    shares = dict(choices)
    thickness = max(1, pitch - 1)
    cells = Text()
    for expert in range(count):
        if expert in shares:
            shade = SHADES[bisect_right(SHARE_LIMITS, shares[expert])]
            cells.append((shade * thickness).ljust(pitch), canvas.palette.accent)
        else:
            cells.append("·".ljust(pitch), canvas.palette.muted)
    return cells


def _scale(canvas: Canvas) -> list[Text]:
    scale = Text.assemble(("· not used  ", canvas.palette.muted))
    labels = [f"<{SHARE_LIMITS[0]:.0%}", *(f"≥{limit:.0%}" for limit in SHARE_LIMITS)]
    for shade, label in zip(SHADES, labels, strict=True):
        scale.append(shade, canvas.palette.accent)
        scale.append(f" {label}  ", canvas.palette.muted)
    return canvas.prose(scale.append("the router's share", canvas.palette.muted))


def _pitch(count: int, canvas: Canvas) -> int:
    """The cells for each expert's column."""
    return max(0, min(WIDEST_CELL, (canvas.width - MARGIN - LABEL_WIDTH) // count))


def _grid(rows: Sequence[_Row], name: str, count: int, canvas: Canvas) -> list[Text]:
    """A column for each expert. If there are too many for that, their numbers are listed."""
    pitch = _pitch(count, canvas)
    if pitch > 0:
        ticks = {MARGIN + 1 + n * pitch: str(n) for n in range(0, count, 1 if pitch > 2 else 4)}
        axis = f"{'expert':>{MARGIN - 1}} {tick_labels(ticks)[MARGIN:]}"
        lines = [canvas.muted(axis), canvas.muted(f"{name:>{MARGIN - 1}} ┌{'─' * count * pitch}┐")]
    else:
        lines = [canvas.muted(f"{name:>{MARGIN - 1}} │ experts of {count}, the likeliest first")]
    for row in rows:
        numbers = Text("".join(f"{choice.expert:>{NUMBER_WIDTH}}" for choice in row.choices))
        line = Text.assemble(
            (f"{row.number:>{MARGIN - 1}} │", canvas.palette.muted),
            _cells(row.choices, count, pitch, canvas) if pitch > 0 else numbers,
            ("│ ", canvas.palette.muted),
            row.label,
        )
        line.stylize(row.target)
        line.truncate(canvas.width, overflow="ellipsis")
        lines.append(line)
    return _scale(canvas) + lines if pitch > 0 else lines


def experts_by_layer(used: TokenExperts, count: int, canvas: Canvas) -> list[Text]:
    """Beside each layer, as many of its largest shares as fit."""
    chosen = max(map(len, used.values()))
    grid_width = _pitch(count, canvas) * count or NUMBER_WIDTH * chosen
    listed = max(1, (canvas.width - MARGIN - grid_width - 1) // CHOICE_WIDTH)
    rows = [
        _Row(n, choices, choice_list(choices[:listed]), selects(layer=n))
        for n, choices in used.items()
    ]
    return _grid(rows, "layer", count, canvas)


def experts_by_token(
    used: Sequence[TokenExperts],
    pieces: Sequence[bytes],
    first: int,
    layer: int,
    count: int,
    canvas: Canvas,
) -> list[Text]:
    """A row for each token from position `first`, and the last one's shares in full."""
    rows = [
        _Row(position, token[layer], token_label(piece), selects(position=position))
        for position, (token, piece) in enumerate(zip(used, pieces, strict=True), first)
    ]
    shares = Text.assemble((f"Position {rows[-1].number} used", BOLD), " ")
    shares.append(choice_list(rows[-1].choices))
    return [*_grid(rows, "position", count, canvas), *canvas.prose(shares)]
