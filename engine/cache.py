"""The cache of one conversation. It belongs to its caller, and is keyed by token ids.

A follow-up turn, a regenerate, an edit, an undo and a branch are all the same thing to it: a list
of ids that shares some prefix with the last one.
"""

import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from glasschat.engine.backends.base import LOGITS
from glasschat.engine.model.taps import NO_EDITS, Edits
from glasschat.engine.prefixes import common_prefix
from glasschat.engine.runner import Runner, Segment
from glasschat.engine.state.sequence import SequenceState
from glasschat.engine.state.snapshots import SnapshotPolicy
from glasschat.weights.common.progress import Progress, Reporter, ignore_progress
from glasschat.weights.tensors import Floats

RECENT_LOGITS = 24
WORTH_A_PASS = 16  # tokens
GRADUAL_SECONDS = 0.06
FEWEST_GRADUAL_TOKENS = 8  # fewer take hardly less time


type Branch = tuple[int, ...]  # tokens that might follow some others


class Cache:
    def __init__(
        self, runner: Runner, state: SequenceState | None = None, model_edits: Edits = NO_EDITS
    ) -> None:
        self.runner = runner
        self.model_edits = model_edits  # of the model that made it, which alone may use it
        self.state = state or runner.new_state()
        self.computed = 0  # tokens put through the decoder so far
        self.turn_starts: list[int] = []  # lengths that a later prompt may go back to
        # Logits, by how many of `ids` came before them, and by the tokens that left `ids` there.
        self._recent: dict[tuple[int, Branch], Floats] = {}
        self._policy = SnapshotPolicy(runner.backend.state_pool.layout.nbytes)
        spec = runner.checkpoint.spec
        self._is_long = spec.is_long
        # Layers that only read an earlier one's cache are skipped in a pass that wants no logits.
        self._skips_layers = len(spec.caching_layers) < len(spec.attention_layers)

    @property
    def ids(self) -> list[int]:
        return self.state.ids

    def fork(self) -> Cache:
        """A second cache with the same past, whose memory they share."""
        other = Cache(self.runner, self.state.fork(), self.model_edits)
        other.turn_starts = list(self.turn_starts)
        other._recent = dict(self._recent)
        return other

    def crop(self, length: int) -> None:
        length = self.state.rewind(length)
        self._recent = {key: logits for key, logits in self._recent.items() if key[0] <= length}

    def recall(self, ids: list[int]) -> Floats | None:
        """The logits after `ids`, if they are still at hand."""
        if self._is_long(len(ids)) != self.state.long_context:
            return None
        known = common_prefix(self.ids, ids)
        return self._recent.get((known, tuple(ids[known:])))

    def reusable(self, ids: list[int]) -> int:
        """How many of them need not be computed, to have the logits after them all."""
        if self.recall(ids) is not None:
            return len(ids)
        if self._is_long(len(ids)) != self.state.long_context:
            return 0
        return self.state.reachable(min(common_prefix(self.ids, ids), len(ids) - 1))

    def count_unread(self, ids: list[int]) -> int:
        """How many of them the state must compute to hold them all."""
        return len(ids) - self.state.reachable(common_prefix(self.ids, ids))

    def _remember(self, keys: Iterable[tuple[int, Branch]], rows: Sequence[Floats]) -> None:
        recent = {key: logits for key, logits in self._recent.items() if not key[1]}
        # A row would keep all of its pass's logits in memory.
        recent.update(zip(keys, map(np.copy, rows) if len(rows) > 1 else rows, strict=True))
        self._recent = dict(list(recent.items())[-RECENT_LOGITS:])

    def logits(
        self, ids: list[int], report: Reporter = ignore_progress, guesses: Sequence[int] = ()
    ) -> Floats:
        """The logits after `ids`. Those after each of `guesses` are made too, for `recall`."""
        if (known := self.recall(ids)) is not None:
            return known
        if self._is_long(len(ids) + len(guesses)) != self._is_long(len(ids)):
            guesses = ()
        results = self.passes([*ids, *guesses], len(ids) - 1, report)
        rows = [row for result in results for row in result[LOGITS]]
        self._remember([(len(ids) + n, ()) for n in range(len(rows))], rows)
        return rows[0]  # type: ignore[no-any-return]

    def read(self, ids: list[int], report: Reporter = ignore_progress) -> None:
        """Makes sure that the state holds them. `logits` may answer from a branch that it left."""
        same_angles = self._is_long(len(ids)) == self.state.long_context
        if not same_angles or self.ids[: len(ids)] != ids:
            list(self.passes(ids, len(ids), report))

    def logits_with_tree(
        self, ids: list[int], tree: Sequence[Branch], report: Reporter = ignore_progress
    ) -> Floats:
        """As `logits`. Each guess comes after its parent, and the likelier of two comes first."""
        trunk: Branch = ()
        for path in tree:
            trunk = path if path[:-1] == trunk else trunk
        lengths = len(ids), len(ids) + max(map(len, tree), default=0)
        same_angles = all(self._is_long(length) == self.state.long_context for length in lengths)
        if len(trunk) == len(tree) or not same_angles:
            return self.logits(ids, report, trunk)

        def fork(path: Branch) -> tuple[int, Branch]:
            shared = common_prefix(list(trunk), list(path))
            return len(ids) + shared, path[shared:]

        # Depth first, with the trunk last at every fork, since it is to stay in the cache.
        paths = sorted([(), *tree], key=fork)
        start = self._start(ids, len(ids) - 1)
        self.crop(start)
        unread = ids[start:]
        tokens = unread + [path[-1] for path in paths[1:]]
        depths = [*range(len(unread) - 1), *(len(unread) - 1 + len(path) for path in paths)]
        segment = Segment(self.state, start, tokens, len(paths), depths=depths)
        (result,) = self.runner.run([segment])
        self._count(segment)
        self._remember(map(fork, paths), list(result[LOGITS]))
        return result[LOGITS][0]  # type: ignore[no-any-return]

    def segment_to(self, ids: list[int]) -> Segment:
        """What it takes to have the logits after `ids`, for a pass that other caches share."""
        start = self._start(ids, len(ids) - 1)
        snapshots = self._snapshots(max(len(ids), len(self.ids)), len(ids))
        return Segment(self.state, start, ids[start:], 1, snapshots)

    def take_result(self, segment: Segment, logits: Floats) -> None:
        """After a pass with a segment from `segment_to`, or a start of one. A row an output."""
        self._count(segment)
        if len(logits):
            self._remember([(segment.end, ())], [logits[-1].copy()])

    def read_gradually(self, ids: list[int]) -> Iterator[None]:
        """As `logits`, in passes short enough for the caller to turn to something else."""
        size = FEWEST_GRADUAL_TOKENS
        while self.recall(ids) is None:
            started = time.perf_counter()
            segment = self.segment_to(ids)
            if len(segment.ids) <= size:
                self.logits(ids)
                return
            part = replace(segment, ids=segment.ids[:size], outputs=0)
            self.runner.run([part])
            self._count(part)
            fitting = size * GRADUAL_SECONDS / (time.perf_counter() - started)
            size = int(min(max(fitting, FEWEST_GRADUAL_TOKENS), self.runner.backend.batch))
            yield

    def _count(self, segment: Segment) -> None:
        self.state.keep_snapshots({*segment.snapshots, segment.end})
        self.computed += len(segment.ids)

    def passes(
        self,
        ids: list[int],
        first: int,
        report: Reporter = ignore_progress,
        taps: frozenset[str] = frozenset(),
        *,
        all_logits: bool = True,
        tapped_at_once: int | None = None,
    ) -> Iterator[dict[str, Floats]]:
        """Run the decoder over what is not cached, and yield its results for `ids[first:]`."""
        batch = self.runner.backend.batch
        begin = start = self._start(ids, first)
        snapshots = self._snapshots(max(len(ids), len(self.ids)), first + 1)
        first_output = first if all_logits else len(ids) - 1
        while start < len(ids):
            stop = min(start + batch, len(ids))
            if start >= first:
                stop = min(stop, start + (tapped_at_once or batch))
            elif taps or (self._skips_layers and first - start > WORTH_A_PASS):
                stop = min(stop, first)
            if len(ids) - begin > batch:
                report(Progress("Reading", start - begin, len(ids) - begin, "tokens"))
            outputs = max(0, stop - max(start, first_output))
            segment = Segment(self.state, start, ids[start:stop], outputs, snapshots)
            (result,) = self.runner.run([segment], taps if start >= first else frozenset())
            self._count(segment)
            if stop > first:
                yield result
            start = stop

    def _start(self, ids: list[int], first: int) -> int:
        """Where computing must begin. Nothing is forgotten if all of `ids` is cached."""
        if self._is_long(len(ids)) != self.state.long_context:
            # LongRoPE turns every position by other angles past its threshold.
            self.state.long_context = not self.state.long_context
            self.crop(0)
        known = common_prefix(self.ids, ids)
        start = self.state.reachable(min(known, first))
        if known < len(ids):
            self.crop(start)
        return start

    def _snapshots(self, length: int, focus: int) -> set[int]:
        if not self.state.snapshots:
            return set()
        return self._policy.wanted(length, focus, self.turn_starts)
