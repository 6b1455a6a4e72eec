"""What inspection finds. Plain data, like `steps`."""

from typing import NamedTuple

from glasschat.engine.inspection.walk_results import Arithmetic, Encoding
from glasschat.engine.steps import Candidate
from glasschat.weights.layers import Attention, DeltaNet, Mixer, ShortConvolution
from glasschat.weights.spec import ModelSpec

MIXER_NAMES = {Attention: "attention", DeltaNet: "DeltaNet", ShortConvolution: "convolution"}


def mixer_name(mixer: Mixer) -> str:
    return MIXER_NAMES[type(mixer)]


def why_no_attention_map(spec: ModelSpec, layer: int | None) -> str | None:
    """None if the layer has one. Without a layer, it is about the mean of all."""
    if not spec.attention_layers:
        return "All of this model's layers are recurrent, so it has no attention map."
    if layer is None or layer in spec.attention_layers:
        return None
    others = ", ".join(map(str, spec.attention_layers))
    return (
        f"Layer {layer} is recurrent ({mixer_name(spec.layers[layer].mixer)}), so it has no "
        "attention map: it carries a state of fixed size from token to token, and looks back at "
        f"none. Choose a layer with attention: {others}."
    )


def first_walked_layer(spec: ModelSpec) -> int:
    """A walk has most to show in a layer with attention."""
    return min(spec.attention_layers, default=0)


class Subject(NamedTuple):
    """A token, as the last of the ids that the model read, and the token that came next."""

    ids: tuple[int, ...]
    target: int | None = None  # None: the model's favourite
    against: int | None = None  # None: the runner-up or the mean, as the view has it


class Choice(NamedTuple):
    expert: int
    share: float  # the router's, of the token's blend


type TokenExperts = dict[int, tuple[Choice, ...]]  # by layer, the likeliest first


class HeadProfile(NamedTuple):
    """The mean share of a head's attention that goes to each kind of place."""

    previous: float
    first: float
    duplicate: float
    induction: float

    @property
    def behaviour(self) -> str | None:
        # Nearly every head idles on the first token, so that name is the hardest to earn.
        share, name = max((getattr(self, n), n) for n in ("previous", "duplicate", "induction"))
        return name if share >= 0.3 else "first" if self.first >= 0.6 else None


class Mover(NamedTuple):
    id: int
    piece: bytes
    before: float
    after: float


class Shift(NamedTuple):
    """How a next-token distribution changed."""

    divergence: float  # KL(before ‖ after), in nats
    leaders: tuple[Mover, ...]
    movers: tuple[Mover, ...]


class Word(NamedTuple):
    text: str
    pieces: tuple[bytes, ...]  # more than one: its vector is their mean


class Neighbour(NamedTuple):
    id: int
    piece: bytes
    similarity: float


class Neighbours(NamedTuple):
    words: tuple[Word, ...]
    nearest: tuple[Neighbour, ...]


class WordMap(NamedTuple):
    words: tuple[Word, ...]
    points: tuple[tuple[float, float], ...]
    explained: float  # the share of the words' variance that two dimensions show


class WordDrift(NamedTuple):
    word: Word
    similarities: tuple[float, ...]  # at the embedding, then after each layer


class Glimpse(NamedTuple):
    """The first few numbers of a vector."""

    length: int
    values: tuple[float, ...]
    rms: float


class Walk(NamedTuple):
    """One token's numbers at each stop, through one layer and head."""

    vectors: dict[str, Glimpse]
    scores: tuple[float, ...]  # -inf where masked; none in a recurrent layer
    weights: tuple[float, ...]
    logits: tuple[float, ...]  # of `top`
    top: tuple[Candidate, ...]
    experts: tuple[Choice, ...]
    encoding: Encoding | None  # None: this layer is told no positions
    arithmetic: Arithmetic | None  # None in a recurrent layer
    likeness: tuple[float, ...]  # the cosine of the stream after each layer with the last's
    edited: frozenset[str]  # the names in `vectors` that an edit changes directly
