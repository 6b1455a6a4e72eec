"""Runs the decoder. A pass is a list of segments, which share one reading of the weights."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any

import numpy as np

from glasschat.engine.backends.base import LOGITS, MOST_TREE_TOKENS, Backend, Pass, Program, Span
from glasschat.engine.backends.lookup import embed, embed_for_layers
from glasschat.engine.model.decoder import finish, forward
from glasschat.engine.model.taps import NO_EDITS, Edits, Taps
from glasschat.engine.state.recurrent import RecurrentState
from glasschat.engine.state.sequence import SequenceState
from glasschat.weights.checkpoint import Checkpoint
from glasschat.weights.common.errors import CheckpointError
from glasschat.weights.tensors import Floats


class NotANumberError(CheckpointError):
    def __init__(self, *, edited: bool = False) -> None:
        advice = (
            "The edits may be too large: make them smaller."
            if edited
            else "Its weights are probably damaged: download or save them again."
        )
        super().__init__(f"The model's output is not a number (NaN or infinity). {advice}")


@dataclass(frozen=True)
class Segment:
    """Tokens that go on from a position which their state can reach.

    If the state has these tokens there already, they are replayed and it stays as it is.
    Otherwise they take the place of whatever it has from there on.

    With `depths` they are a tree, listed depth first, of which the state keeps the last branch.
    """

    state: SequenceState
    position: int
    ids: list[int]
    outputs: int = 1  # how many of the last tokens need logits
    snapshots: Collection[int] = ()  # lengths at which to keep the recurrent state, beside the end
    depths: Sequence[int] = ()  # how far each token is from the first
    stream: Floats | None = None  # [token, width], for a pass that begins at a later layer

    @property
    def positions(self) -> Sequence[int]:
        if self.depths:
            return [self.position + depth for depth in self.depths]
        return range(self.position, self.position + len(self.ids))

    @property
    def end(self) -> int:
        return self.position + (max(self.depths) + 1 if self.depths else len(self.ids))

    @property
    def kept_ids(self) -> list[int]:
        if not self.depths:
            return self.ids
        latest = dict(zip(self.depths, self.ids, strict=True))
        return [latest[depth] for depth in range(self.depths[-1] + 1)]


@cache
def _from_layer(first: int) -> Program:
    """Always the same object, since plans are kept by their program."""
    return partial(finish, first=first)


class Runner:
    """Makes a backend's `Pass` of some segments, and keeps their states up to date."""

    program: Program = staticmethod(forward)

    def __init__(self, checkpoint: Checkpoint, backend: Backend) -> None:
        self.checkpoint = checkpoint
        self.backend = backend

    @cached_property
    def taps(self) -> Taps:
        return Taps(self.checkpoint.spec)

    def new_state(self, edits: Edits = NO_EDITS) -> SequenceState:
        if edits.at_taps:
            self.taps.check_edits(edits)
        pool = self.backend.state_pool
        snapshots = {0: pool.initial} if pool.layout.size else {}
        return SequenceState(self.backend.new_key_values(), snapshots, edits)

    def tree_tokens(self, state: SequenceState) -> int:
        """The most that a tree may have. Recurrence and edits by position need a line."""
        takes_trees = self.backend.takes_trees and not state.snapshots and state.edits.everywhere
        return MOST_TREE_TOKENS if takes_trees else 0

    @cached_property
    def begins_anywhere(self) -> bool:
        """Whether a pass may begin at any layer: none needs more of the earlier ones' work."""
        spec = self.checkpoint.spec
        return not spec.layer_embedding_width and spec.caching_layers == spec.attention_layers

    def run(
        self, segments: Sequence[Segment], taps: frozenset[str] = frozenset(), first_layer: int = 0
    ) -> list[dict[str, Floats]]:
        """For each segment, its logits and a row of each tap for each of its tokens.

        Layers before `first_layer` remember nothing, so those states serve only more such passes.
        """
        # 1. Check everything before any state changes.
        self._check(segments, taps)
        embeddings = np.concatenate([self._input(segment, first_layer) for segment in segments])
        for_layers = embed_for_layers(self.checkpoint, [i for s in segments for i in s.ids])
        # 2. Make room in each state, and compute.
        spans = [self._span(segment) for segment in segments]
        program = _from_layer(first_layer) if first_layer else self.program
        work = Pass(embeddings, spans, for_layers, taps, program)
        results = work.by_span(self.backend.run(work))
        # 3. Only now do the states count the tokens as theirs.
        self._refuse_non_numbers(segments, results)
        for segment, span in zip(segments, spans, strict=True):
            if not span.replay:
                segment.state.ids += segment.kept_ids
            for length, state in span.written_states().items():
                segment.state.snapshots[segment.position + length] = state
        return results

    def _input(self, segment: Segment, first_layer: int) -> Floats:
        if not first_layer:
            return embed(self.checkpoint, segment.ids, segment.positions)
        if segment.stream is None or not self.begins_anywhere:
            raise ValueError("this pass cannot begin at a later layer")
        return segment.stream

    def _check(self, segments: Sequence[Segment], taps: frozenset[str]) -> None:
        if taps:
            self.taps.check_names(taps)
        if sum(len(segment.ids) for segment in segments) > self.backend.batch:
            raise ValueError(f"a pass holds at most {self.backend.batch} tokens")
        if len({segment.state for segment in segments}) < len(segments):
            raise ValueError("a state can be in a pass only once: fork it")
        for segment in segments:
            if segment.state.reachable(segment.position) != segment.position:
                raise ValueError(f"the state cannot go on from position {segment.position}")
            if segment.depths and (taps or len(segment.ids) > self.tree_tokens(segment.state)):
                raise ValueError("this pass cannot take a tree of that size")

    def _span(self, segment: Segment) -> Span:
        state = segment.state
        replay = not segment.depths and state.ids[segment.position : segment.end] == segment.ids
        if not replay:
            state.rewind(segment.position)
            state.key_values.prepare(segment.position, segment.end)
        return Span(
            positions=segment.positions,
            outputs=segment.outputs,
            key_values=state.key_values,
            recurrent_states=self._recurrent_states(segment) if state.snapshots else (),
            replay=replay,
            long_context=state.long_context,
            edits=state.edits,
        )

    def _recurrent_states(self, segment: Segment) -> list[RecurrentState[Any]]:
        """The one to start from, then the one that each token writes to."""
        states = [segment.state.snapshots[segment.position]]
        for length in range(segment.position, segment.end):
            kept = length == segment.position or length in segment.snapshots
            states.append(self.backend.state_pool.take() if kept else states[-1])
        return states

    def _refuse_non_numbers(
        self, segments: Sequence[Segment], results: list[dict[str, Floats]]
    ) -> None:
        if all(np.isfinite(result[LOGITS]).all() for result in results):
            return
        for segment in segments:
            segment.state.rewind(0)
            segment.state.key_values = self.backend.new_key_values()
        edited = any(segment.state.edits.at_taps for segment in segments)
        raise NotANumberError(edited=edited)
