"""The views that run the model again with something changed."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from functools import partial

from rich.text import Text
from textual.geometry import Size

from glasschat.engine.inspection.maps import Sweep
from glasschat.engine.service import requests
from glasschat.tui.drawing.canvas import Canvas
from glasschat.tui.drawing.internals.comparison import comparison_lines
from glasschat.tui.drawing.internals.shift import shift_charts
from glasschat.tui.drawing.internals.sweep import SweepCursor, sweep_lines
from glasschat.tui.drawing.layout import side_by_side
from glasschat.tui.drawing.palette import BOLD
from glasschat.tui.screens.inspector.fetching import CachedEngine, Figure, notice
from glasschat.tui.screens.inspector.state import InspectorState
from glasschat.tui.text import quoted_token

WHAT_IF_KEYS = {
    "o": "switches the chosen head off or on",
    "O": "switches its whole layer",
    "x": "hides an earlier token",
    "c": "clears every change",
    "enter": "goes back to the chat, with those parts off",
}


def _what_if_help(canvas: Canvas) -> list[Text]:
    lines = [
        *canvas.prose("Nothing is changed yet.", BOLD),
        *canvas.note("See how the next token's odds move. The conversation is not touched."),
        Text(),
    ]
    for key, meaning in WHAT_IF_KEYS.items():
        name = Text.assemble(("  " + key, canvas.palette.heading))
        lines += side_by_side([name], canvas.sized(width=canvas.width - 10).prose(meaning), 7)
    return lines


async def fetch_what_if(state: InspectorState, engine: CachedEngine, size: Size) -> Figure:
    heads_off = tuple(sorted(state.heads_off))
    layers_off = tuple(sorted(state.layers_off))
    hidden = tuple(sorted(position for position in state.hidden if position < state.position))
    changes = [f"head {layer}.{head} off" for layer, head in heads_off]
    changes += [f"layer {layer} off" for layer in layers_off]
    hybrid = len(state.spec.attention_layers) < len(state.spec.layers)
    how = "hidden from the layers with attention" if hybrid else "hidden"
    changes += [f"{quoted_token(state.tokens[n].piece)} at {n} {how}" for n in hidden]
    if not changes:
        return Figure(_what_if_help)
    shift = await engine.ask(requests.WhatIf(state.reading, state.parts_off, hidden))

    def draw(canvas: Canvas) -> list[Text]:
        title = canvas.prose(", ".join(changes), canvas.palette.heading)
        return title + shift_charts(shift, ("as is", "changed"), canvas.without(title))

    return Figure(draw)


async def fetch_sweep(state: InspectorState, engine: CachedEngine, size: Size) -> Figure:
    if state.method == "patch" and state.corrupt is None:
        return notice("Patching needs another prompt. Press m, and choose it again.")
    corrupt = state.corrupt if state.method == "patch" else None
    request = requests.Sweep(state.subject, state.method, state.over, state.swept, corrupt)
    cursor = SweepCursor(state.layer, state.head, state.block, state.source)

    def figure(sweep: Sweep) -> Figure:
        return Figure(partial(sweep_lines, sweep, state.pieces, cursor), tells_progress=True)

    async def filling_in() -> AsyncGenerator[Figure]:
        async with aclosing(engine.stream(request)) as sweeps:
            async for sweep in sweeps:
                yield figure(sweep)

    known = engine.known(request)
    if state.paused or (known and known.done == known.total):
        return figure(known) if known else notice("Paused. Press space to begin.")
    first = figure(known) if known else notice("Reading the text…")
    return first._replace(later=filling_in)


async def fetch_difference(state: InspectorState, engine: CachedEngine, size: Size) -> Figure:
    if not state.other and not state.info.edits:
        return notice(
            "Press enter to choose another model, adapter or precision. Both read this text, and "
            "the tokens on which they differ most come first."
        )
    ids = tuple(token.id for token in state.tokens)
    found = await engine.ask(requests.CompareModels(ids, engine.options, state.other))
    return Figure(partial(comparison_lines, found, [token.piece for token in state.tokens]))
