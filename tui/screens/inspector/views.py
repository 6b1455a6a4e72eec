"""The inspector's views: their keys, what draws each, and where a map's cursor can go."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import NamedTuple

from textual.geometry import Size

from glasschat.engine.encoders.results import AttentionKind
from glasschat.engine.parts import BLOCKS
from glasschat.tui.screens.inspector import attention_maps, experiments, figures
from glasschat.tui.screens.inspector.fetching import CachedEngine, Figure
from glasschat.tui.screens.inspector.state import InspectorState
from glasschat.weights.encoders.spec import EncoderDecoderSpec
from glasschat.weights.spec import ModelSpec


class Travel(NamedTuple):
    """One direction on a map: a field of the state, and the values that it goes through."""

    field: str
    values: Sequence[int]
    start: int = -1  # the index at which the cursor first appears

    def moved(self, state: InspectorState, offset: int) -> int:
        current = getattr(state, self.field)
        if current not in self.values:
            return self.values[self.start]
        index = self.values.index(current) + offset
        return self.values[max(0, min(len(self.values) - 1, index))]


type Travels = tuple[Travel, Travel] | None  # down and across; None where there is no map


def _no_map(state: InspectorState, size: Size) -> Travels:
    return None


def _layers(state: InspectorState) -> Travel:
    return Travel("layer", range(len(state.spec.layers)))


def _over_heads(state: InspectorState, size: Size) -> Travels:
    return Travel("head", range(max(1, state.spec.heads)), 0), _layers(state)


def _over_matrix(state: InspectorState, size: Size) -> Travels:
    span = figures.matrix_tokens(state, size)
    return Travel("query", span), Travel("source", range(max(0, span.start - 1), span.stop))


def _over_lens(state: InspectorState, size: Size) -> Travels:
    across = Travel("query", figures.lens_tokens(state, size))
    return (_layers(state), across) if state.lens_map else None


def _over_sweep(state: InspectorState, size: Size) -> Travels:
    if state.over == "heads":
        return _over_heads(state, size)
    if state.over == "blocks":
        return Travel("block", range(len(BLOCKS)), 0), _layers(state)
    down = Travel("source", state.last_tokens(state.swept))
    return (down, _layers(state)) if state.over == "residual" else None


def _over_map(kind: AttentionKind, state: InspectorState, size: Size) -> Travels:
    queries, keys = attention_maps.map_size(kind, state)
    return Travel("query", range(queries)), Travel("source", range(keys))


class View(NamedTuple):
    key: str
    name: str
    fetch: Callable[[InspectorState, CachedEngine, Size], Awaitable[Figure]]
    actions: tuple[str, ...]  # those that apply, beside the ones of every view
    caption: str = ""  # in place of the token, in a view that is not about one
    travels: Callable[[InspectorState, Size], Travels] = _no_map
    of_encoder: bool = False
    shows_mean: bool = True  # of all layers or heads, where none is chosen

    def layer(self, state: InspectorState) -> int | None:
        return state.layer if self.shows_mean else state.walked_layer

    def layer_count(self, spec: ModelSpec) -> int:
        if self.of_encoder and isinstance(spec, EncoderDecoderSpec):
            return len(spec.encoder.layers)
        return len(spec.layers)


PER_HEAD = ("layer", "head", "go_to")
PAIR = ("choose_token", "clear")
WHY = View("y", "Why", figures.fetch_why, ("move", *PAIR))
WALK = View(
    "1", "Walk", figures.fetch_walk, ("move", "layer", "head", "stop", "go_to"), shows_mean=False
)
ATTEND = View("2", "Attend", figures.fetch_attention, ("move", *PER_HEAD, "skip_first"))
MATRIX = View(
    "3", "Matrix", figures.fetch_matrix, ("move", *PER_HEAD, "skip_first"), travels=_over_matrix
)
HEADS = View(
    "4",
    "Heads",
    figures.fetch_heads,
    PER_HEAD,
    "Where each head looks, in random tokens said twice",
    _over_heads,
)
LENS = View("5", "Lens", figures.fetch_lens, ("move", "lens_map", *PAIR), travels=_over_lens)
PUSHES = View("6", "Pushes", figures.fetch_pushes, ("move", *PER_HEAD, *PAIR))
WHAT_IF = View(
    "7",
    "What if",
    experiments.fetch_what_if,
    ("move", *PER_HEAD, "switch_off", "hide", "clear", "keep"),
)
WORDS = View(
    "8", "Words", figures.fetch_words, ("type_words", "clear"), "Words as the model's vectors"
)
MODEL = View(
    "9", "Model", figures.fetch_model, (), "The architecture, its parameters and its cache"
)
EXPERTS = View("0", "Experts", figures.fetch_experts, ("move", "layer"))
LINKS = View("k", "Links", figures.fetch_links, ("move", "link", "go_to"), travels=_over_heads)
SWEEP = View(
    "s",
    "Sweep",
    experiments.fetch_sweep,
    ("move", "method", "pause", "span", "go_to", *PAIR),
    travels=_over_sweep,
)
DIFF = View("d", "Diff", experiments.fetch_difference, ("other",), "Two models on the whole text")
VIEWS = (
    *(WHY, WALK, ATTEND, MATRIX, HEADS, LENS, PUSHES, WHAT_IF, WORDS, MODEL, EXPERTS),
    *(LINKS, SWEEP, DIFF),
)


def _map_view(key: str, kind: AttentionKind, *actions: str, caption: str = "") -> View:
    fetch = partial(attention_maps.fetch_map, kind)
    every_action = (*actions, *PER_HEAD, "skip_markers")
    travels = partial(_over_map, kind)
    return View(key, kind.title(), fetch, every_action, caption, travels, kind == "encoder")


CROSS = _map_view("1", "cross", "move")
ENCODER = _map_view("2", "encoder", caption="The text that the encoder read")
DECODER = _map_view("3", "decoder", "move")


def views_of(spec: ModelSpec) -> tuple[View, ...]:
    """The first is the one to open on."""
    if spec.kind == "encoder":
        return ENCODER, WORDS, MODEL
    if spec.kind == "encoder-decoder":
        return CROSS, ENCODER, DECODER, WORDS, MODEL
    return tuple(view for view in VIEWS if view is not EXPERTS or spec.expert_layers)
