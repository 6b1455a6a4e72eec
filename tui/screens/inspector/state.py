"""What the inspector is looking at."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from glasschat.engine.inspection.results import Subject
from glasschat.engine.options import ModelInfo
from glasschat.engine.steps import Step, Token
from glasschat.weights.spec import ModelSpec


@dataclass(frozen=True)
class InspectorState:
    """The text under inspection and every choice made about it.

    It is replaced, never changed, so a picture is always of the state that it was fetched for.
    """

    info: ModelInfo
    spec: ModelSpec
    tokens: Sequence[Token]
    steps: Mapping[int, Step]  # by the position of the token that each one chose
    position: int
    view: int
    layer: int | None = None  # None: the mean of all
    head: int | None = None
    skip_first: bool = True  # in Attend, whose legend gives true weights either way
    rescale_matrix: bool = False
    stop: int = 0
    heads_off: frozenset[tuple[int, int]] = frozenset()
    layers_off: frozenset[int] = frozenset()
    hidden: frozenset[int] = frozenset()
    words: str = ""

    @property
    def walked_layer(self) -> int:
        """The walk can show no mean, and has most to show in a layer with attention."""
        return min(self.spec.attention_layers, default=0) if self.layer is None else self.layer

    @property
    def following(self) -> Step | None:
        return self.steps.get(self.position + 1)

    @property
    def next_token(self) -> Token | None:
        if self.position + 1 < len(self.tokens):
            return self.tokens[self.position + 1]
        return self.following.token() if self.following else None

    @property
    def subject(self) -> Subject:
        ids = tuple(token.id for token in self.tokens[: self.position + 1])
        return Subject(ids, self.next_token.id if self.next_token else None)


def cycled(number: int | None, offset: int, count: int, *, with_mean: bool) -> int | None:
    """Another layer or head. Past the last comes their mean, in a view that can show it."""
    if not with_mean:
        return ((number or 0) + offset) % count
    options = [None, *range(count)]
    return options[(options.index(number) + offset) % len(options)]


def parse_layer_and_head(text: str, spec: ModelSpec) -> tuple[int, int | None] | None:
    """From `4 2` or `4`. None if the model has no such layer and head."""
    words = text[:40].replace(",", " ").split()
    if len(words) not in (1, 2) or not all(word.isdecimal() for word in words):
        return None
    layer = int(words[0])
    head = int(words[1]) if len(words) == 2 else None
    if layer >= len(spec.layers) or (head or 0) >= spec.heads:
        return None
    return layer, head
