"""A map of every head, named by where it looks."""

import math
from collections.abc import Sequence
from dataclasses import replace

from rich.text import Text

from glasschat.engine.inspection.results import HeadProfile
from glasschat.tui.drawing.canvas import Canvas
from glasschat.tui.drawing.heat import Scale
from glasschat.tui.drawing.heat_map import heat_map_lines
from glasschat.tui.drawing.internals.head_maps import by_head
from glasschat.tui.drawing.layout import wrapped
from glasschat.tui.text import percent

type Profiles = Sequence[Sequence[HeadProfile]]  # [layer][head], with no heads in a recurrent layer
LETTERS = {"previous": "P", "duplicate": "D", "induction": "I", "first": "f", None: ""}
KEY = "P previous token · D duplicate · I induction (after a copy) · f first token"


def head_map(profiles: Profiles, layer: int | None, head: int | None, canvas: Canvas) -> list[Text]:
    count = max(map(len, profiles))
    # Nearly every head idles on the first token, which would colour the whole map.
    grid = [
        [max(p.previous, p.duplicate, p.induction) for p in heads]
        + [math.nan] * (count - len(heads))
        for heads in profiles
    ]

    def readout(head: int, layer: int) -> str:
        if head >= len(profiles[layer]):
            return f"Layer {layer} has no head {head}."
        shares = profiles[layer][head]._asdict().items()
        return f"head {layer}.{head}: " + ", ".join(f"{LETTERS[n]} {percent(s)}" for n, s in shares)

    heat = replace(
        by_head(grid, Scale(1, "the largest of P, D and I"), (layer, head), percent),
        readout=readout,
        word=lambda head, layer: LETTERS[profiles[layer][head].behaviour],
    )
    notes = wrapped(KEY, canvas.width, canvas.palette.muted)
    if not all(profiles):
        notes += canvas.note("The other layers are recurrent, and have no attention map.")
    return heat_map_lines(heat, canvas.without(notes)) + notes
