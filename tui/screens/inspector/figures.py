"""The views of one pass. Each asks the engine for its numbers, and returns how to draw them."""

from collections.abc import AsyncGenerator, Callable
from functools import partial

from rich.style import Style
from rich.text import Text
from textual.geometry import Size

from glasschat.engine.inspection.results import why_no_attention_map
from glasschat.engine.service import requests
from glasschat.tui.drawing.canvas import Canvas
from glasschat.tui.drawing.internals import attention, experts, heads, lens, model, words
from glasschat.tui.drawing.internals.head_maps import links_lines
from glasschat.tui.drawing.internals.pushes import pushes_lines
from glasschat.tui.drawing.internals.shaded_text import shaded_text
from glasschat.tui.drawing.internals.why import why_lines
from glasschat.tui.drawing.palette import BOLD, CURSOR, Palette
from glasschat.tui.drawing.walk.journey import Journey
from glasschat.tui.drawing.walk.page import stop_lines
from glasschat.tui.drawing.walk.stops import STOPS
from glasschat.tui.screens.inspector.fetching import CachedEngine, DrawLines, Figure, notice
from glasschat.tui.screens.inspector.state import InspectorState
from glasschat.weights.common.errors import UsageError

WORDS_EXAMPLES = {
    "lizard": "its nearest tokens",
    "king - man + woman": "arithmetic on words",
    "cat, dog, horse, red, green, blue": "a map of the words",
    "bank | I sat on the river bank | I took money to the bank": (
        "one word in two sentences, layer by layer"
    ),
    "bank | The bank of the river | The bank raised its rates": "whether later words change it",
}


async def fetch_why(state: InspectorState, engine: CachedEngine, size: Size) -> Figure:
    why = await engine.ask(requests.Why(state.subject))
    return Figure(partial(why_lines, why, state.pieces, state.spec, state.following))


async def fetch_walk(state: InspectorState, engine: CachedEngine, size: Size) -> Figure:
    layer = state.walked_layer
    head = state.head or 0
    walk = await engine.ask(requests.WalkThrough(state.reading, layer, head))
    journey = Journey(walk, state.spec, state.tokens, state.position, layer, head, state.following)
    topic = STOPS[state.stop].topic_for(journey)
    if topic is None:
        return Figure(partial(stop_lines, journey, state.stop))
    request = requests.Demonstrate(state.reading, topic)

    def as_known() -> DrawLines:
        known = journey._replace(demonstration=engine.known(request))
        return partial(stop_lines, known, state.stop)

    async def once_measured() -> AsyncGenerator[Figure]:
        await engine.ask(request)
        yield Figure(as_known())

    return Figure(as_known(), later=once_measured)


def _with_map_notes(state: InspectorState, draw: Callable[[Canvas], list[Text]]) -> DrawLines:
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
        return notice(reason)
    weights = await engine.ask(requests.AttentionRow(state.reading, state.layer, state.head))
    skip_first = state.skip_first and len(weights) > 1

    def token_styles(palette: Palette) -> list[Style]:
        return [*attention.weight_styles(weights, palette, skip_first=skip_first)[:-1], CURSOR]

    sources = partial(attention.top_sources, weights, state.pieces, skip_first=skip_first)
    draw = _with_map_notes(state, sources)

    def picture(canvas: Canvas) -> list[Text]:
        scale = attention.weight_scale(weights, skip_first=skip_first)
        shaded = dict(list(enumerate(weights))[skip_first:])
        text = [*shaded_text(state.pieces, shaded, scale, canvas), Text()]
        return [*text, *draw(canvas.without(text))]

    return Figure(draw, token_styles, picture)


def matrix_tokens(state: InspectorState, size: Size) -> range:
    return state.last_tokens(attention.matrix_span(size.width, size.height))


async def fetch_matrix(state: InspectorState, engine: CachedEngine, size: Size) -> Figure:
    if reason := why_no_attention_map(state.spec, state.layer):
        return notice(reason)
    span = matrix_tokens(state, size)
    request = requests.AttentionMatrix(state.reading, state.layer, state.head, len(span))
    draw = partial(
        attention.attention_grid,
        await engine.ask(request),
        state.pieces,
        span.start,
        skip_first=state.rescale_matrix,
        cursor=(state.query, state.source),
    )
    return Figure(_with_map_notes(state, draw))


async def fetch_heads(state: InspectorState, engine: CachedEngine, size: Size) -> Figure:
    profiles = await engine.ask(requests.ProfileHeads())
    return Figure(partial(heads.head_map, profiles, state.layer, state.head))


async def fetch_links(state: InspectorState, engine: CachedEngine, size: Size) -> Figure:
    key = state.linked
    grid = await engine.ask(requests.Links(state.reading, key))
    cursor = state.layer, state.head
    return Figure(partial(links_lines, grid, state.pieces, state.position, key, cursor))


def lens_tokens(state: InspectorState, size: Size) -> range:
    return state.last_tokens(lens.grid_columns(size.width))


async def fetch_lens(state: InspectorState, engine: CachedEngine, size: Size) -> Figure:
    if not state.lens_map:
        return Figure(partial(lens.lens_lines, await engine.ask(requests.Lens(state.subject))))
    # Unless one is chosen, each position has a target of its own: the token that came next.
    subject = state.subject
    following = () if subject.target is None else (subject.target,)
    if state.target is None and state.against is None:
        subject = state.reading
    found = await engine.ask(requests.Lens(subject, len(lens_tokens(state, size)), following))
    return Figure(partial(lens.lens_grid, found, state.pieces, (state.layer, state.query)))


async def fetch_pushes(state: InspectorState, engine: CachedEngine, size: Size) -> Figure:
    pushes = await engine.ask(requests.Pushes(state.subject))
    return Figure(partial(pushes_lines, pushes, state.spec, (state.layer, state.head)))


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
        return Figure(partial(words.drift_lines, drift, kind=state.spec.kind))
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
        (token,) = await engine.ask(requests.ExpertsUsed(state.reading, 1))
        return Figure(partial(experts.experts_by_layer, token, count))
    if state.layer not in layers:
        return notice(f"Layer {state.layer} has no experts. Choose another with l.")
    rows = max(4, size.height - experts.MARGIN_ROWS)
    used = await engine.ask(requests.ExpertsUsed(state.reading, rows))
    first = state.position + 1 - len(used)
    return Figure(partial(experts.experts_by_token, used, state.pieces, first, state.layer, count))


async def fetch_model(state: InspectorState, engine: CachedEngine, size: Size) -> Figure:
    return Figure(partial(model.model_lines, state.info, state.spec, len(state.tokens)))
