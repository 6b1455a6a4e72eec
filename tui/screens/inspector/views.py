"""The inspector's views. Each asks the engine for its numbers, and returns how to draw them."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, cast

from rich.style import Style
from rich.text import Text
from textual.geometry import Size

from glasschat.engine.inspection.results import why_no_attention_map
from glasschat.engine.service import requests
from glasschat.tui.drawing.canvas import Canvas
from glasschat.tui.drawing.charts import side_by_side
from glasschat.tui.drawing.internals import attention, experts, heads, lens, model, pushes, words
from glasschat.tui.drawing.internals.shift import shift_charts
from glasschat.tui.drawing.palette import BOLD, CURSOR, Palette
from glasschat.tui.drawing.text import quoted_token
from glasschat.tui.drawing.walk import stop_lines
from glasschat.tui.drawing.walk_text import Journey
from glasschat.tui.screens.inspector.state import InspectorState
from glasschat.tui.session.engine import EngineConnection
from glasschat.weights.common.errors import UsageError
from glasschat.weights.spec import ModelSpec

WORDS_EXAMPLES = {
    "lizard": "its nearest tokens",
    "king - man + woman": "arithmetic on words",
    "cat, dog, horse, red, green, blue": "a map of the words",
    "bank | I sat on the river bank | I took money to the bank": (
        "one word in two sentences, layer by layer"
    ),
}
WHAT_IF_KEYS = {
    "o": "switches the chosen head off or on",
    "O": "switches its whole layer",
    "x": "hides an earlier token",
    "c": "clears every change",
}


type Drawing = Callable[[Canvas], Sequence[Text]]


class CachedEngine:
    """Keeps the last answer, so that another picture of the same numbers needs no new pass."""

    def __init__(self, connection: EngineConnection) -> None:
        self._connection = connection
        self._request: requests.Request[Any] | None = None
        self._answer: object = None

    async def ask[T](self, request: requests.Request[T]) -> T:
        if request != self._request:
            self._answer = await self._connection.ask(request)
            self._request = request
        return cast("T", self._answer)


class Figure(NamedTuple):
    """Fetched numbers, ready to be drawn at any size and in any theme."""

    draw: Drawing
    token_styles: Callable[[Palette], Sequence[Style]] | None = None  # to shade the text with


async def fetch_walk(state: InspectorState, engine: CachedEngine, size: Size) -> Figure:
    layer = state.walked_layer
    head = state.head or 0
    walk = await engine.ask(requests.WalkThrough(state.subject, layer, head))
    journey = Journey(walk, state.spec, state.tokens, state.position, layer, head, state.following)
    return Figure(partial(stop_lines, journey, state.stop))


def _notice(text: str) -> Figure:
    return Figure(lambda canvas: canvas.prose(text))


def _with_map_notes(state: InspectorState, draw: Callable[[Canvas], list[Text]]) -> Drawing:
    """What a map of attention leaves out."""
    mixers = state.spec.attention_layers
    notes = []
    if state.layer is None and len(mixers) < len(state.spec.layers):
        notes.append(f"The mean is of the {len(mixers)} layers with attention.")
    if any(mixer.sinks for mixer in mixers.values()):
        notes.append("Each head's sink takes what is missing from 100%.")

    def draw_with_notes(canvas: Canvas) -> list[Text]:
        lines = [line for note in notes for line in canvas.note(note)]
        return lines + draw(canvas.without(lines))

    return draw_with_notes


async def fetch_attention(state: InspectorState, engine: CachedEngine, size: Size) -> Figure:
    if reason := why_no_attention_map(state.spec, state.layer):
        return _notice(reason)
    weights = await engine.ask(requests.AttentionRow(state.subject, state.layer, state.head))
    skip_first = state.skip_first and len(weights) > 1

    def token_styles(palette: Palette) -> list[Style]:
        styles, _ = attention.weight_styles(weights, palette, skip_first=skip_first)
        return [*styles[:-1], CURSOR]

    draw = partial(attention.top_sources, weights, state.tokens, skip_first=skip_first)
    return Figure(_with_map_notes(state, draw), token_styles)


async def fetch_matrix(state: InspectorState, engine: CachedEngine, size: Size) -> Figure:
    if reason := why_no_attention_map(state.spec, state.layer):
        return _notice(reason)
    span = attention.matrix_span(size.width, size.height)
    rows = await engine.ask(requests.AttentionMatrix(state.subject, state.layer, state.head, span))
    first = state.position + 1 - len(rows)
    pieces = [token.piece for token in state.tokens[first : state.position + 1]]
    rescale = state.rescale_matrix
    draw = partial(attention.attention_grid, rows, pieces, first, skip_first=rescale)
    return Figure(_with_map_notes(state, draw))


async def fetch_heads(state: InspectorState, engine: CachedEngine, size: Size) -> Figure:
    profiles = await engine.ask(requests.ProfileHeads())
    return Figure(partial(heads.head_map, profiles, state.layer, state.head))


async def fetch_lens(state: InspectorState, engine: CachedEngine, size: Size) -> Figure:
    layers = await engine.ask(requests.Lens(state.subject))
    return Figure(partial(lens.lens_lines, layers))


async def fetch_pushes(state: InspectorState, engine: CachedEngine, size: Size) -> Figure:
    parts = await engine.ask(requests.Contributions(state.subject))
    following = state.next_token
    target = quoted_token(following.piece) if following else "the model's favourite"
    capped = bool(state.spec.logit_cap)
    return Figure(partial(pushes.contribution_lines, parts, target, capped=capped))


def _what_if_help(canvas: Canvas) -> list[Text]:
    lines = [
        *canvas.prose("Nothing is changed yet.", BOLD),
        *canvas.note("See how the next token's odds move. The conversation is not touched."),
        Text(),
    ]
    for key, meaning in WHAT_IF_KEYS.items():
        name = Text.assemble(("  " + key, canvas.palette.heading))
        lines += side_by_side([name], canvas.sized(width=canvas.width - 6).prose(meaning), 3)
    return lines


async def fetch_what_if(state: InspectorState, engine: CachedEngine, size: Size) -> Figure:
    heads_off = tuple(sorted(state.heads_off))
    layers_off = tuple(sorted(state.layers_off))
    hidden = tuple(sorted(position for position in state.hidden if position < state.position))
    changes = [f"layer {layer} head {head} off" for layer, head in heads_off]
    changes += [f"layer {layer} off" for layer in layers_off]
    hybrid = len(state.spec.attention_layers) < len(state.spec.layers)
    how = "hidden from the layers with attention" if hybrid else "hidden"
    changes += [f"{quoted_token(state.tokens[n].piece)} at {n} {how}" for n in hidden]
    if not changes:
        return Figure(_what_if_help)
    shift = await engine.ask(requests.WhatIf(state.subject, heads_off, layers_off, hidden))

    def draw(canvas: Canvas) -> list[Text]:
        title = canvas.prose(", ".join(changes), canvas.palette.heading)
        return title + shift_charts(shift, ("as is", "changed"), canvas.without(title))

    return Figure(draw)


def _words_help(canvas: Canvas) -> list[Text]:
    lines = canvas.prose("Press enter, and type one of these:", BOLD)
    for example, meaning in WORDS_EXAMPLES.items():
        lines += [Text(), *canvas.prose(example, canvas.palette.accent), *canvas.note(meaning)]
    return lines


async def fetch_words(state: InspectorState, engine: CachedEngine, size: Size) -> Figure:
    query = state.words.strip()
    if "|" in query:
        parts = [part.strip() for part in query.split("|")]
        if len(parts) != 3:
            raise UsageError("Write it as: word | one sentence | another sentence")
        drift = await engine.ask(requests.FollowWord(*parts))
        return Figure(partial(words.drift_lines, drift))
    if "," in query:
        listed = tuple(word.strip() for word in query.split(",") if word.strip())
        word_map = await engine.ask(requests.MapWords(listed))
        return Figure(partial(words.word_map_lines, word_map))
    if query:
        nearest = await engine.ask(requests.FindNeighbours(query))
        return Figure(partial(words.neighbour_lines, nearest))
    return Figure(_words_help)


async def fetch_experts(state: InspectorState, engine: CachedEngine, size: Size) -> Figure:
    layers = state.spec.expert_layers
    count = max(block.count for block in layers.values())
    if state.layer is None:
        (token,) = await engine.ask(requests.ExpertsUsed(state.subject, 1))
        return Figure(partial(experts.experts_by_layer, token, count))
    if state.layer not in layers:
        return _notice(f"Layer {state.layer} has no experts. Choose another with l.")
    rows = max(4, size.height - experts.MARGIN_ROWS)
    used = await engine.ask(requests.ExpertsUsed(state.subject, rows))
    first = state.position + 1 - len(used)
    pieces = [token.piece for token in state.tokens[first : state.position + 1]]
    return Figure(partial(experts.experts_by_token, used, pieces, first, state.layer, count))


async def fetch_model(state: InspectorState, engine: CachedEngine, size: Size) -> Figure:
    return Figure(partial(model.model_lines, state.info, state.spec, len(state.tokens)))


class View(NamedTuple):
    name: str
    fetch: Callable[[InspectorState, CachedEngine, Size], Awaitable[Figure]]
    actions: tuple[str, ...]  # those that apply, beside the ones of every view
    caption: str = ""  # in place of the token, in a view that is not about one


PER_HEAD = ("layer", "head", "go_to")
WALK = View("Walk", fetch_walk, ("move", "layer", "head", "stop"))
ATTEND = View("Attend", fetch_attention, ("move", *PER_HEAD, "skip_first"))
MATRIX = View("Matrix", fetch_matrix, ("move", *PER_HEAD, "skip_first"))
WORDS = View("Words", fetch_words, ("type_words", "clear"), "Words as the model's vectors")
VIEWS = (
    WALK,
    ATTEND,
    MATRIX,
    View("Heads", fetch_heads, PER_HEAD, "Every head, named by where it looks"),
    View("Lens", fetch_lens, ("move",)),
    View("Pushes", fetch_pushes, ("move",)),
    View("What if", fetch_what_if, ("move", *PER_HEAD, "switch_off", "hide", "clear")),
    WORDS,
    View("Model", fetch_model, (), "The architecture, its parameters and its cache"),
)
EXPERTS = View("Experts", fetch_experts, ("move", "layer"))
VIEW_KEYS = "1234567890"


def views_of(spec: ModelSpec) -> tuple[View, ...]:
    return (*VIEWS, EXPERTS) if spec.expert_layers else VIEWS
