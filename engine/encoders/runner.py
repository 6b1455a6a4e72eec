"""Runs an encoder-decoder behind the decoder's own interface.

Its ids are one list: the source, the start token, and then the reply. So the cache, stepping and
branching need nothing new. The source is only noted, until the start token has the encoder read it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from glasschat.engine.backends.base import LOGITS, Backend, Pass, Span
from glasschat.engine.encoders.encoder import ENCODED, EncoderRunner
from glasschat.engine.encoders.passes import Source, SourcedSpan
from glasschat.engine.encoders.transformer import decode, remember_source
from glasschat.engine.kinds import unsuited
from glasschat.engine.model.taps import NO_EDITS, Edits, Taps
from glasschat.engine.runner import Runner, Segment
from glasschat.engine.state.sequence import SequenceState
from glasschat.weights.checkpoint import Checkpoint
from glasschat.weights.common.errors import UsageError
from glasschat.weights.encoders.spec import CrossDecoderSpec
from glasschat.weights.tensors import Floats


@dataclass(eq=False)
class _State(SequenceState):
    source: Source | None = None  # it never changes, so forks share it


class CrossRunner(Runner):
    program = staticmethod(decode)

    def __init__(self, half: Checkpoint, backend: Backend, encoder: EncoderRunner) -> None:
        super().__init__(half, backend)
        assert isinstance(half.spec, CrossDecoderSpec)
        self.start_token = half.spec.start_token
        self.encoder = encoder
        self._last_source: Source | None = None

    @property
    def taps(self) -> Taps:
        """Every view and edit that is made for decoders asks for these."""
        raise self._unsuited()

    def _unsuited(self) -> UsageError:
        return unsuited(self.checkpoint.name, self.checkpoint.spec)

    def source_length(self, ids: list[int]) -> int:
        return ids.index(self.start_token) if self.start_token in ids else len(ids)

    def new_state(self, edits: Edits = NO_EDITS) -> SequenceState:
        if edits.at_taps or edits.hidden:
            raise self._unsuited()
        return _State(self.backend.new_key_values(), {}, edits)

    def run(
        self, segments: Sequence[Segment], taps: frozenset[str] = frozenset(), first_layer: int = 0
    ) -> list[dict[str, Floats]]:
        if taps:
            raise self._unsuited()
        in_replies = [self._past_source(segment) for segment in segments]
        to_run = [segment for segment in in_replies if segment.ids]
        results = iter(super().run(to_run, taps, first_layer) if to_run else ())
        nothing = {LOGITS: np.empty((0, self.checkpoint.spec.vocab_size), np.float32)}
        return [next(results) if segment.ids else nothing for segment in in_replies]

    def _past_source(self, segment: Segment) -> Segment:
        """Notes the tokens that belong to the source, and returns what is left."""
        state = segment.state
        length = self.source_length(state.ids[: segment.position] + segment.ids)
        first = max(length, segment.position)
        if segment.outputs > segment.end - first:
            raise self._unsuited()
        noted = segment.ids[: first - segment.position]
        if state.ids[segment.position : first] != noted:
            state.rewind(segment.position)
            state.ids += noted
        return replace(segment, position=first, ids=segment.ids[len(noted) :])

    def _span(self, segment: Segment) -> Span:
        state = segment.state
        assert isinstance(state, _State)
        earlier = state.ids[: segment.position]
        length = self.source_length(earlier)
        positions = range(segment.position - length, segment.end - length)
        replay = state.ids[segment.position : segment.end] == segment.ids
        if not replay:
            state.rewind(segment.position)
            state.key_values.prepare(positions.start, positions.stop)
        if state.source is None or state.source.ids != earlier[:length]:
            state.source = self._source(earlier[:length])
        return SourcedSpan(
            positions, segment.outputs, state.key_values, replay=replay, source=state.source
        )

    def scores(
        self, ids: list[int], taps: frozenset[str]
    ) -> Iterator[tuple[Span, dict[str, Floats]]]:
        """Each pass over the reply, with those taps. It leaves no cache changed."""
        length = self.source_length(ids)
        state = _State(self.backend.new_key_values(), {}, NO_EDITS, ids[:length])
        for start in range(length, len(ids), self.backend.batch):
            segment = Segment(state, start, ids[start : start + self.backend.batch], outputs=0)
            span = self._span(segment)
            work = Pass(self._input(segment, 0), [span], taps=taps, program=decode)
            yield span, self.backend.run(work)
            state.ids += segment.ids

    def _source(self, ids: list[int]) -> Source:
        if self._last_source and self._last_source.ids == ids:
            return self._last_source
        encoded = self.encoder.run(ids)[ENCODED]
        key_values = self.backend.new_key_values()
        key_values.prepare(0, len(ids))
        for start in range(0, len(ids), self.backend.batch):
            rows = encoded[start : start + self.backend.batch]
            span = Span(range(start, start + len(rows)), 0, key_values)
            self.backend.run(Pass(rows, [span], program=remember_source))
        self._last_source = Source(ids, key_values)
        return self._last_source
