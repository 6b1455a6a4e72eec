"""The cache of one conversation. It belongs to its caller, and is keyed by token ids.

A follow-up turn, a regenerate, an edit, an undo and a branch are all the same thing to it: a list
of ids that shares some prefix with the last one.
"""

from collections.abc import Iterator, Sequence

from glasschat.engine.backends.base import LOGITS
from glasschat.engine.runner import Runner, Segment
from glasschat.engine.state.sequence import SequenceState
from glasschat.engine.state.snapshots import SnapshotPolicy
from glasschat.weights.common.progress import Progress, Reporter, ignore_progress
from glasschat.weights.tensors import Floats

RECENT_LOGITS = 24
WORTH_A_PASS = 16  # tokens


def common_prefix(a: list[int], b: list[int]) -> int:
    length = min(len(a), len(b))
    if a[:length] == b[:length]:
        return length
    return next(n for n, (x, y) in enumerate(zip(a, b, strict=False)) if x != y)


class Cache:
    def __init__(self, runner: Runner, state: SequenceState | None = None) -> None:
        self.runner = runner
        self.state = state or runner.new_state()
        self.computed = 0  # tokens put through the decoder so far
        self.turn_starts: list[int] = []  # lengths that a later prompt may go back to
        self._recent: dict[int, Floats] = {}  # by how many of `ids` came before them
        self._policy = SnapshotPolicy(runner.backend.state_pool.layout.nbytes)
        spec = runner.checkpoint.spec
        self._long_from = spec.long_context_from
        # Layers that only read an earlier one's cache are skipped in a pass that wants no logits.
        self._skips_layers = len(spec.caching_layers) < len(spec.attention_layers)

    @property
    def ids(self) -> list[int]:
        return self.state.ids

    def fork(self) -> Cache:
        """A second cache with the same past, whose memory they share."""
        return Cache(self.runner, self.state.fork())

    def crop(self, length: int) -> None:
        length = self.state.rewind(length)
        self._recent = {n: logits for n, logits in self._recent.items() if n <= length}

    def _is_long(self, length: int) -> bool:
        return length > (self._long_from or length)

    def recall(self, ids: list[int]) -> Floats | None:
        """The logits after `ids`, if they are still at hand."""
        if (
            len(ids) in self._recent
            and self._is_long(len(ids)) == self.state.long_context
            and self.ids[: len(ids)] == ids
        ):
            return self._recent[len(ids)]
        return None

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
        for length, row in enumerate(rows, len(ids)):
            self._recent[length] = row
        while len(self._recent) > RECENT_LOGITS:
            del self._recent[next(iter(self._recent))]
        return rows[0]  # type: ignore[no-any-return]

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
            self.state.keep_snapshots(snapshots | {stop})
            self.computed += stop - start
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
