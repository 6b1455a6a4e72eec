"""The inspector's views. Each asks the engine for its numbers, and returns how to draw them."""

from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

from rich.style import Style
from rich.text import Text

from glasschat.engine.service import requests as ask
from glasschat.tui.drawing import internals
from glasschat.tui.drawing.candidates import shift_lines
from glasschat.tui.drawing.charts import side_by_side, wrapped
from glasschat.tui.drawing.palette import BOLD, Palette
from glasschat.tui.drawing.text import percent, token_label
from glasschat.tui.drawing.walk import Journey, stop_lines
from glasschat.tui.screens.inspector.state import Focus
from glasschat.weights.common.errors import UsageError

Draw = Callable[[int, Palette], Sequence[Text]]
WORDS_HELP = """\
Press enter, and type one of these:

lizard
    its nearest tokens
king - man + woman
    arithmetic on words
cat, dog, horse, red, green, blue
    a map of the words
bank | I sat on the river bank | I took money to the bank
    one word in two sentences, layer by layer"""


class Picture(NamedTuple):
    draw: Draw
    shading: Sequence[Style] | None = None  # for each token, if the text is to be shown too


class Room(NamedTuple):
    width: int
    height: int
    palette: Palette


async def walk(focus: Focus, room: Room) -> Picture:
    layer, head = focus.layer or 0, focus.head or 0
    found = await focus.link.ask(ask.WalkThrough(focus.subject, layer, head))
    journey = Journey(found, focus.spec, focus.tokens, focus.position, layer, head, focus.following)
    return Picture(lambda width, palette: stop_lines(journey, focus.stop, width, palette))


async def attention(focus: Focus, room: Room) -> Picture:
    weights = await focus.link.ask(ask.AttentionRow(focus.subject, focus.layer, focus.head))
    skip_first = focus.skip_first and len(weights) > 1
    styles, key = internals.weight_styles(weights, room.palette, skip_first=skip_first)
    sources = internals.top_sources(weights, focus.pieces, max(3, room.height - 8), room.palette)
    note = (
        f"The first token takes {percent(weights[0])}, and is left out of the shading (f)."
        if skip_first
        else ""
    )

    def draw(width: int, palette: Palette) -> list[Text]:
        title = Text.assemble(("Top sources", BOLD))
        return [title, *sources, Text(), *wrapped(key, width), *wrapped(note, width, palette.muted)]

    return Picture(draw, styles)


async def matrix(focus: Focus, room: Room) -> Picture:
    size = max(4, min(room.height - 3, (room.width - 28) // 2))
    rows = await focus.link.ask(ask.AttentionMatrix(focus.subject, focus.layer, focus.head, size))
    first = focus.position + 1 - len(rows)
    pieces = focus.pieces[first:]
    return Picture(
        lambda _, palette: internals.attention_grid(
            rows, pieces, first, palette, skip_first=focus.rescale_matrix
        )
    )


async def heads(focus: Focus, room: Room) -> Picture:
    profiles, chosen = await focus.link.ask(ask.ProfileHeads()), (focus.layer, focus.head)
    notes = (
        "Measured on random tokens said twice.\n\n"
        "P looks at the previous token\n"
        "D at an earlier copy of this one\n"
        "I at what followed that copy (induction)\n"
        "f rests on the first token"
    )
    if focus.layer is not None and focus.head is not None:
        shares = profiles[focus.layer][focus.head]._asdict()
        notes += f"\n\nLayer {focus.layer}, head {focus.head}:\n"
        notes += "\n".join(
            f"{percent(shares[key]):>6} {name}" for key, name in internals.BEHAVIOURS.items()
        )

    def draw(width: int, palette: Palette) -> list[Text]:
        grid = internals.head_grid(profiles, chosen, palette)
        if (spare := width - grid[0].cell_len - 3) < 22:
            return [*wrapped(notes, width, palette.muted), Text(), *grid]
        return side_by_side(grid, wrapped(notes, spare, palette.muted), grid[0].cell_len)

    return Picture(draw)


async def lens(focus: Focus, room: Room) -> Picture:
    layers = await focus.link.ask(ask.Lens(focus.subject))
    return Picture(
        lambda *look: [
            *internals.lens_curves(layers, *look),
            Text(),
            *internals.lens_table(layers, *look),
        ]
    )


async def pushes(focus: Focus, room: Room) -> Picture:
    parts = await focus.link.ask(ask.Contributions(focus.subject))
    following = focus.next_token
    target = f"“{token_label(following.piece)}”" if following else "the model's favourite"
    capped = bool(focus.spec.logit_cap)
    return Picture(lambda *look: internals.contribution_lines(parts, target, *look, capped=capped))


async def what_if(focus: Focus, room: Room) -> Picture:
    hidden = sorted(position for position in focus.hidden if position < focus.position)
    changes = [f"layer {layer} head {head} off" for layer, head in sorted(focus.heads_off)]
    changes += [f"layer {layer} off" for layer in sorted(focus.layers_off)]
    changes += [f"{token_label(focus.tokens[n].piece)} at {n} hidden" for n in hidden]
    keys = (
        "o switches the chosen head off or on, O its whole layer, x hides an earlier token, and "
        "c clears. The conversation is not touched."
    )
    request = ask.WhatIf(
        focus.subject, tuple(focus.heads_off), tuple(focus.layers_off), tuple(hidden)
    )
    shift = await focus.link.ask(request) if changes else None

    def draw(width: int, palette: Palette) -> list[Text]:
        lines = [
            *wrapped(keys, width, palette.muted),
            Text(),
            *wrapped(", ".join(changes) or "Nothing is changed yet.", width, palette.accent),
        ]
        return lines + (shift_lines(shift, ("as is", "changed"), width, palette) if shift else [])

    return Picture(draw)


async def words(focus: Focus, room: Room) -> Picture:
    query, link = focus.words.strip(), focus.link
    if "|" in query:
        if len(parts := [part.strip() for part in query.split("|")]) != 3:
            raise UsageError("Write it as: word | one sentence | another sentence")
        drift = await link.ask(ask.FollowWord(*parts))
        return Picture(lambda _, palette: internals.drift_lines(drift, palette))
    if "," in query:
        found = await link.ask(ask.MapWords(tuple(filter(None, map(str.strip, query.split(","))))))
        return Picture(
            lambda width, palette: internals.word_map_lines(found, width, room.height, palette)
        )
    if query:
        nearest = await link.ask(ask.FindNeighbours(query))
        return Picture(lambda _, palette: internals.neighbour_lines(nearest, palette))
    return Picture(lambda width, palette: wrapped(WORDS_HELP, width))


async def model(focus: Focus, room: Room) -> Picture:
    return Picture(lambda _, palette: internals.model_lines(focus.info, len(focus.tokens), palette))


class View(NamedTuple):
    name: str
    make: Callable[[Focus, Room], Awaitable[Picture]]
    keys: tuple[str, ...]  # the actions that apply, beside those of every view


VIEWS = (
    View("Walk", walk, ("move", "layer", "head", "stop")),
    View("Attend", attention, ("move", "layer", "head", "choose", "first")),
    View("Matrix", matrix, ("move", "layer", "head", "choose", "first")),
    View("Heads", heads, ("layer", "head", "choose")),
    View("Lens", lens, ("move",)),
    View("Pushes", pushes, ("move",)),
    View("What if", what_if, ("move", "layer", "head", "choose", "switch", "hide", "clear")),
    View("Words", words, ("ask",)),
    View("Model", model, ()),
)
