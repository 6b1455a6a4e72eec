"""A map of every head, named by where it looks."""

from collections.abc import Sequence

from rich.style import Style
from rich.text import Text

from glasschat.engine.inspection.results import HeadProfile
from glasschat.tui.drawing.canvas import KEEP_IN_VIEW, Canvas, selects
from glasschat.tui.drawing.charts import bar, side_by_side, tick_labels
from glasschat.tui.drawing.palette import BOLD, CURSOR, Palette
from glasschat.tui.drawing.text import percent

type Profiles = Sequence[Sequence[HeadProfile]]  # [layer][head], with no heads in a recurrent layer
MARGIN = 7
WIDEST_CELL = 14
TALLEST_CELL = 4
LEGEND_WIDTH = 42
LETTERS = {"previous": "P", "duplicate": "D", "induction": "I", "first": "f", None: "·"}
MEANINGS = {
    "previous": "looks at the previous token",
    "duplicate": "at an earlier copy of this one",
    "induction": "at what followed that copy (induction)",
    "first": "rests on the first token",
}


def _tile_style(behaviour: str | None, palette: Palette) -> Style:
    if behaviour is None:
        return palette.muted
    if behaviour == "first":
        return palette.muted + Style(bgcolor=palette.weight[1].bgcolor)
    strongest = palette.weight[-1]
    return Style(color=strongest.color, bgcolor=strongest.bgcolor, bold=True)


def _legend(canvas: Canvas) -> list[Text]:
    lines = [canvas.muted("Measured on random tokens said twice.")]
    for behaviour, meaning in MEANINGS.items():
        tile = (f" {LETTERS[behaviour]} ", _tile_style(behaviour, canvas.palette))
        lines.append(Text.assemble(tile, " ", meaning))
    return lines


def _shares(profiles: Profiles, layer: int | None, head: int | None, canvas: Canvas) -> list[Text]:
    """In the legend's order, so that the two read across."""
    if layer is None or head is None:
        return canvas.note("Click a head, or choose one with l and h, to see its shares.")
    if not profiles[layer]:
        return canvas.note(f"Layer {layer} is recurrent, so it has no attention map.")
    palette = canvas.palette
    cells = max(4, min(60, canvas.width - 20))
    title = f"Layer {layer}, head {head}"
    lines = [Text.assemble((f"{title:<17}", BOLD), (f"0{'100%':>{cells + 1}}", palette.muted))]
    for behaviour in MEANINGS:
        share = getattr(profiles[layer][head], behaviour)
        lines.append(
            Text.assemble(
                f"{behaviour:<10}{percent(share):>6} ",
                ("│", palette.muted),
                (bar(share, cells), palette.accent),
                ("│", palette.muted),
            )
        )
    return lines


def _grid(
    profiles: Profiles, layers: list[int], chosen: tuple[int | None, int | None], canvas: Canvas
) -> list[Text]:
    heads = len(profiles[layers[0]])
    pitch = max(2, min(WIDEST_CELL, (canvas.width - MARGIN) // len(layers)))
    rows_per_head = max(1, min(TALLEST_CELL, pitch * 2 // 3, (canvas.height - 1) // heads))
    # Large tiles are set apart by a blank column and row.
    tile_width = pitch - 1 if pitch > 2 else pitch
    tile_height = max(1, rows_per_head - 1)
    gap = " " * (pitch - tile_width)
    styles = {behaviour: _tile_style(behaviour, canvas.palette) for behaviour in LETTERS}

    step = 1 if pitch > 2 else 2
    centre = MARGIN + (tile_width - 1) // 2
    ticks = {centre + n * pitch: str(layers[n]) for n in range(0, len(layers), step)}
    lines = [canvas.muted("layer".ljust(MARGIN) + tick_labels(ticks)[MARGIN:])]
    for head in range(heads):
        for part in range(tile_height):
            labelled = part == (tile_height - 1) // 2
            name = "head" if head == 0 else ""
            line = canvas.muted(f"{name:<4}{head:>2} " if labelled else " " * MARGIN)
            for layer in layers:
                behaviour = profiles[layer][head].behaviour
                letter = LETTERS[behaviour] if labelled else ""
                style = styles[behaviour]
                if (layer, head) == chosen:
                    style = CURSOR
                    line.stylize(KEEP_IN_VIEW)
                line.append(f"{letter:^{tile_width}}", style + selects(layer=layer, head=head))
                line.append(gap)
            lines.append(line)
        if rows_per_head > tile_height and head < heads - 1:
            lines.append(Text())
    return lines


def head_map(profiles: Profiles, layer: int | None, head: int | None, canvas: Canvas) -> list[Text]:
    """Layers run across, in as many bands as the width needs, and heads run down."""
    spare = canvas.width - LEGEND_WIDTH - 3
    if spare >= 28:
        shares = _shares(profiles, layer, head, canvas.sized(width=spare))
        notes = side_by_side(_legend(canvas), shares, LEGEND_WIDTH)
    else:
        notes = [*_legend(canvas), Text(), *_shares(profiles, layer, head, canvas)]
    layers = [n for n, heads in enumerate(profiles) if heads]
    if len(layers) < len(profiles):
        notes += canvas.note("The other layers are recurrent, and have no attention map.")
    per_band = max(1, (canvas.width - MARGIN) // 2)
    bands = [layers[start : start + per_band] for start in range(0, len(layers), per_band)]
    band_canvas = canvas.sized(height=(canvas.height - len(notes)) // len(bands) - 1)
    if len(bands) > 1:
        band_canvas = band_canvas.sized(width=MARGIN)  # the smallest tiles, alike in every band
    lines = []
    for band in bands:
        lines += [*_grid(profiles, band, (layer, head), band_canvas), Text()]
    if len(lines) + len(notes) > canvas.height:
        lines.pop()  # the blank row gives way first
    return lines + notes
