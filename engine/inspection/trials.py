"""Runs one text many times, each with an edit of its own, and computes only what it can change."""

from collections import deque
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from glasschat.engine.backends.base import LOGITS
from glasschat.engine.cache import Cache
from glasschat.engine.model.taps import Edit
from glasschat.engine.runner import Segment
from glasschat.engine.state.key_values import KeyValues
from glasschat.engine.state.sequence import SequenceState
from glasschat.weights.common.progress import Reporter
from glasschat.weights.tensors import Floats

MOST_AT_ONCE = 16  # each has keys and values of its own


class Trial(NamedTuple):
    layer: int  # nothing changes before this layer
    start: int  # or before this position
    edits: Sequence[Edit] = ()
    hidden: Sequence[int] = ()


@dataclass
class _Lane:
    """Keys and values that one trial after another writes over, since a fork copies a block."""

    key_values: KeyValues
    intact: int  # the positions that are still the unchanged text's


def read_taps(
    cache: Cache, ids: list[int], first: int, taps: set[str], report: Reporter
) -> dict[str, Floats]:
    """Their rows for `ids[first:]`, and the last logits."""
    results = list(cache.passes(ids, first, report, frozenset(taps), all_logits=False))
    return {name: np.concatenate([result[name] for result in results]) for name in results[0]}


def _entering(layer: int) -> str:
    """The tap of the residual stream as it enters a layer after the first."""
    return f"{layer - 1}.residual"


class TrialRunner:
    def __init__(
        self,
        cache: Cache,
        ids: list[int],
        first: int,
        layers: Collection[int],
        taps: set[str],
        report: Reporter,
    ) -> None:
        """Each trial begins at one of `layers`, and at no position before `first`.

        `taps` are read from the unchanged run.
        """
        self._runner = runner = cache.runner
        self._ids = ids
        self._first = first
        streams = {_entering(layer) for layer in layers if layer and runner.begins_anywhere}
        self.unchanged = read_taps(cache, ids, first, taps | streams, report)
        self._base = cache.state.fork()
        self._skips_layers = runner.begins_anywhere and self._base.reachable(first) == first
        self._lanes: list[_Lane] = []

    def at_once(self, trial: Trial) -> int:
        """How many like it fill about two passes."""
        tokens = len(self._ids) - self._base.reachable(trial.start)
        return max(1, min(MOST_AT_ONCE, 2 * self._runner.backend.batch // tokens))

    def run(self, trials: Sequence[Trial], between_passes: Callable[[], None]) -> list[Floats]:
        """The logits at the text's end, for each."""
        layer = min(trial.layer for trial in trials) if self._skips_layers else 0
        states = [self._state(number, trial) for number, trial in enumerate(trials)]
        logits: dict[SequenceState, Floats] = {}
        waiting = deque(states)
        while waiting:
            between_passes()
            segments = self._next_pass(waiting, layer)
            results = self._runner.run(segments, first_layer=layer)
            for segment, result in zip(segments, results, strict=True):
                if segment.outputs:
                    logits[waiting.popleft()] = result[LOGITS][0]
                segment.state.keep_snapshots([segment.end])
        return [logits[state] for state in states]

    def _state(self, number: int, trial: Trial) -> SequenceState:
        base = self._base
        start = base.reachable(trial.start)
        if number == len(self._lanes) or self._lanes[number].intact < start:
            self._lanes[number : number + 1] = [_Lane(base.key_values.fork(), start)]
        lane = self._lanes[number]
        lane.intact = start
        edits = base.edits.plus(trial.edits, trial.hidden)
        state = replace(base, key_values=lane.key_values, ids=base.ids[:start], edits=edits)
        state.keep_snapshots([start])
        return state

    def _next_pass(self, waiting: deque[SequenceState], layer: int) -> list[Segment]:
        segments = []
        room = self._runner.backend.batch
        for state in waiting:
            start = len(state.ids)
            stop = min(len(self._ids), start + room)
            stream = None
            if layer:
                rows = slice(start - self._first, stop - self._first)
                stream = self.unchanged[_entering(layer)][rows]
            outputs = int(stop == len(self._ids))
            segments.append(Segment(state, start, self._ids[start:stop], outputs, stream=stream))
            if not (room := room - (stop - start)):
                break
        return segments
