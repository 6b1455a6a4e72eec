"""What the engine asks of a backend."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np

from glasschat.engine.model.decoder import forward
from glasschat.engine.model.taps import NO_EDITS, Edits
from glasschat.engine.state.key_values import KeyValues
from glasschat.engine.state.recurrent import RecurrentState, StatePool
from glasschat.weights.layers import Rotary
from glasschat.weights.tensors import Floats

type Program = Callable[[Any, Any, Any], Any]  # as `forward`: operations, a spec and a value
LOGITS = "logits"
MOST_TREE_TOKENS = 16


@dataclass(frozen=True)
class Span:
    """The neighbouring rows of a pass that belong to one sequence."""

    positions: Sequence[int]  # of each token; they fall back only where a tree branches
    outputs: int  # how many of the last tokens need logits
    key_values: KeyValues | None = None
    # The state before the first token, then the one that each token writes to.
    recurrent_states: Sequence[RecurrentState[Any]] = ()
    replay: bool = False  # these positions are cached already, and must stay as they are
    long_context: bool = False
    edits: Edits = NO_EDITS

    @property
    def position(self) -> int:
        return self.positions[0]

    @property
    def tokens(self) -> int:
        return len(self.positions)

    @property
    def end(self) -> int:
        return max(self.positions) + 1

    def written_states(self) -> dict[int, RecurrentState[Any]]:
        """By how many tokens each stands for: those that share a state write to it in turn."""
        lengths = {state: length for length, state in enumerate(self.recurrent_states[1:], 1)}
        return {length: state for state, length in lengths.items()}

    def cos_sin(self, rotary: Rotary) -> Floats:
        """For each token, the cosines and then the sines of its rotary angles."""
        frequencies = (self.long_context and rotary.long_frequencies) or rotary.frequencies
        positions = np.array(self.positions, np.float32)[:, None]
        # The product is float32, as it was in training.
        angles = (positions * np.array(frequencies, np.float32)).astype(np.float64)
        cos_sin = np.concatenate([np.cos(angles), np.sin(angles)], axis=1) * rotary.amplitude
        if rotary.growth:
            cos_sin *= 1 + rotary.growth * np.log1p(positions // rotary.growth_period)
        return np.asarray(cos_sin, np.float32)


@dataclass(frozen=True)
class Pass:
    """One run of the decoder."""

    embeddings: Floats  # [token, width]
    spans: Sequence[Span]
    layer_embeddings: Floats | None = None
    taps: frozenset[str] = frozenset()
    program: Program = forward

    @classmethod
    def stateless(cls, embeddings: Floats, **fields: Any) -> Self:
        """A whole text, of which nothing is remembered."""
        return cls(embeddings, [Span(range(len(embeddings)), len(embeddings))], **fields)

    def rows_of_spans(self) -> Iterator[tuple[slice, Span]]:
        first = 0
        for span in self.spans:
            yield slice(first, first + span.tokens), span
            first += span.tokens

    def output_rows(self) -> list[int]:
        return [
            row
            for rows, span in self.rows_of_spans()
            for row in range(rows.stop - span.outputs, rows.stop)
        ]

    def cos_sin(self, rotary: Rotary) -> Floats:
        return np.concatenate([span.cos_sin(rotary) for span in self.spans])

    def edited_taps(self) -> frozenset[str]:
        return frozenset[str]().union(*(span.edits.taps for span in self.spans))

    def common_edits(self) -> Edits | None:
        """Those that every row has alike, if there are no others."""
        first = self.spans[0].edits
        return first if first.everywhere and all(s.edits == first for s in self.spans) else None

    def scales_and_shifts(self, tap: str, width: int) -> tuple[Floats, Floats]:
        """All edits of a tap as one: a row to multiply by, and one to add, for each token."""
        scales = np.ones((len(self.embeddings), width), np.float32)
        shifts = np.zeros_like(scales)
        for rows, span in self.rows_of_spans():
            span.edits.compose(tap, scales[rows], shifts[rows], span.position)
        return scales, shifts

    def by_span(self, results: dict[str, Floats]) -> list[dict[str, Floats]]:
        parts = []
        outputs = 0
        for rows, span in self.rows_of_spans():
            part = {LOGITS: results[LOGITS][outputs : outputs + span.outputs]}
            for name in self.taps:
                columns = span.end if name.endswith(".scores") else None
                part[name] = results[name][rows, ..., :columns]
            parts.append(part)
            outputs += span.outputs
        return parts


class Backend(Protocol):
    precision: str
    threads: int
    batch: int  # the most tokens in one pass
    takes_trees: bool  # whether a span may branch
    cache_bytes_per_token: int
    state_pool: StatePool[Any]

    def new_key_values(self) -> KeyValues: ...

    def cached_values(self, key_values: KeyValues, layer: int, stop: int) -> Floats:
        """[key head, position, head width], as the layer's attention reads them."""

    def run(self, work: Pass) -> dict[str, Floats]:
        """The logits of the output rows, and each tap's value for all rows."""
