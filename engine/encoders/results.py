"""What a model with an encoder finds. Plain data, like `steps`."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from glasschat.engine.steps import Candidate, Token
lazy from glasschat.weights.tensors import Floats

type AttentionKind = Literal["encoder", "decoder", "cross"]
ATTENTION_KINDS: tuple[AttentionKind, ...] = ("encoder", "decoder", "cross")
type Weights = Floats  # an alias waits, where a field's own type would import numpy


class AttentionMap(NamedTuple):
    kind: AttentionKind
    ids: list[int]  # of the queries
    key_ids: list[int]
    weights: Weights  # [query, key]
    pieces: dict[int, bytes]  # of all the ids
    written_ids: Sequence[int] = ()  # in a decoder, the token that each query led to
    markers: frozenset[int] = frozenset()  # the positions of the keys that are control tokens


class Blank(NamedTuple):
    position: int  # of its mask
    top: tuple[Candidate, ...]


class Label(NamedTuple):
    label: str
    probability: float


class Verdict(NamedTuple):
    """All that an encoder says of a text."""

    tokens: Sequence[Token]
    blanks: Sequence[Blank] = ()
    labels: Sequence[Label] = ()
