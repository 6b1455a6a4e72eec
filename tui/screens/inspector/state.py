"""What the inspector is looking at."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from glasschat.engine.inspection.maps import Method, Over
from glasschat.engine.inspection.results import Subject, first_walked_layer
from glasschat.engine.options import ModelInfo
from glasschat.engine.parts import BLOCKS, Part
from glasschat.engine.service.requests import Rewording
from glasschat.engine.steps import Step, Token
from glasschat.weights.spec import ModelSpec

USUALLY_SWEPT = 32  # tokens; the time grows with them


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
    # What is explained, if not the token that came next, and against what. They are ids.
    target: int | None = None
    against: int | None = None
    # With `layer` and `head`, where the cursor is on a map. The first two are positions.
    query: int | None = None
    source: int | None = None
    block: int | None = None
    lens_map: bool = False
    method: Method = "zero"
    over: Over = "heads"
    swept: int = USUALLY_SWEPT
    corrupt: Rewording | None = None
    paused: bool = False
    other: tuple[tuple[str, str], ...] = ()  # how the model to compare with differs

    def changed(self, fields: Mapping[str, Any]) -> InspectorState:
        """What was chosen about one token says nothing of the next."""
        if fields.get("position", self.position) != self.position:
            fields = dict.fromkeys(["target", "against", "query", "corrupt"]) | dict(fields)
        return replace(self, **fields)

    def last_tokens(self, count: int) -> range:
        return range(max(0, self.position + 1 - count), self.position + 1)

    @cached_property
    def pieces(self) -> list[bytes]:
        """Of the tokens that have been read."""
        return [token.piece for token in self.tokens[: self.position + 1]]

    @property
    def linked(self) -> int:
        if self.source is not None and 0 <= self.source <= self.position:
            return self.source
        return max(0, self.position - 1)

    @property
    def parts_off(self) -> tuple[Part, ...]:
        blocks = (Part(layer, block) for layer in sorted(self.layers_off) for block in BLOCKS)
        return *(Part(*head) for head in sorted(self.heads_off)), *blocks

    @property
    def walked_layer(self) -> int:
        """The walk can show no mean."""
        return first_walked_layer(self.spec) if self.layer is None else self.layer

    @property
    def following(self) -> Step | None:
        return self.steps.get(self.position + 1)

    @property
    def next_token(self) -> Token | None:
        if self.position + 1 < len(self.tokens):
            return self.tokens[self.position + 1]
        return self.following.token() if self.following else None

    @property
    def reading(self) -> Subject:
        """For a view that is about no one next token."""
        return Subject(tuple(token.id for token in self.tokens[: self.position + 1]))

    @property
    def subject(self) -> Subject:
        came_next = self.next_token.id if self.next_token else None
        target = came_next if self.target is None and came_next != self.against else self.target
        return Subject(self.reading.ids, target, self.against)


def cycled(number: int | None, offset: int, count: int, *, with_mean: bool) -> int | None:
    """Another layer or head. Past the last comes their mean, in a view that can show it."""
    if not with_mean:
        return ((number or 0) + offset) % count
    options = [None, *range(count)]
    place = 0 if number is None else min(number + 1, count)
    return options[(place + offset) % len(options)]
