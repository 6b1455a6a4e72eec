"""What a pass needs to know of the source: the text that the encoder reads."""

from dataclasses import dataclass
from typing import NamedTuple

from glasschat.engine.backends.base import Span
from glasschat.engine.state.key_values import KeyValues


class Source(NamedTuple):
    ids: list[int]
    key_values: KeyValues  # the encoder's own as it runs, or else those for cross-attention


@dataclass(frozen=True, kw_only=True)
class SourcedSpan(Span):
    source: Source


def cross_tap(layer: int) -> str:
    """[token, head, source position]"""
    return f"{layer}.cross.scores"
