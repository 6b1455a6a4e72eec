"""What the walk works out and measures, beside the values of its pass. Plain data."""

from typing import Literal, NamedTuple

from glasschat.engine.steps import Candidate

type Vector = tuple[float, ...]
type Topic = Literal["word order", "continuation", "all at once", "attention cost", "cache"]


class Encoding(NamedTuple):
    """How some positions near the token are told apart."""

    kind: Literal["learned", "rotary"]
    positions: range
    # By position. Learned: the columns of the table that vary most, those first.
    # Rotary: each pair's angle, in radians from -π to π.
    rows: dict[int, Vector]


class PairScores(NamedTuple):
    """[query][key], among the last few tokens."""

    positions: range
    scores: tuple[Vector, ...]  # before the mask
    visible: tuple[tuple[bool, ...], ...]


class Arithmetic(NamedTuple):
    """One head's attention, step by step."""

    source: int  # the position whose key is worked out
    query: Vector  # as they are multiplied: after any norm and rotation
    key: Vector
    products: Vector
    score: float  # their sum, scaled and capped; the engine's own differs only by rounding
    pairs: PairScores
    weights_by_scale: dict[float, Vector]  # unscaled, at 1/√d, and at the model's own scale
    sink: float | None  # its score
    weighted_values: dict[int, Vector]  # weight × value by position, the largest weights first
    output: Vector  # the sum over all positions, before any gate or edit


class Reordering(NamedTuple):
    """What all heads gather for the last token."""

    written: Vector
    shuffled: Vector
    change: float  # the length of their difference, as a share of the longer one's


class WordOrder(NamedTuple):
    layer: int
    written: tuple[bytes, ...]
    shuffled: tuple[bytes, ...]  # the same, if there is no other order
    with_positions: Reordering
    without_positions: Reordering


class Continuation(NamedTuple):
    favourites: tuple[Candidate, ...]  # each after those before it


class Timing(NamedTuple):
    tokens: int  # that went through the decoder
    seconds: float


class AllAtOnce(NamedTuple):
    pieces: tuple[bytes, ...]
    together: Timing
    in_turn: tuple[Timing, ...]
    same_favourite: bool


class CostAtLength(NamedTuple):
    length: int
    pairs: int  # that each head scores
    seconds: float


class AttentionCost(NamedTuple):
    layer: int
    lengths: tuple[CostAtLength, ...]  # in equal steps


class SavingAtLength(NamedTuple):
    length: int
    without_cache: Timing
    with_cache: Timing


class CacheSaving(NamedTuple):
    lengths: tuple[SavingAtLength, ...]
    bytes_per_token: int


type Demonstration = WordOrder | Continuation | AllAtOnce | AttentionCost | CacheSaving
