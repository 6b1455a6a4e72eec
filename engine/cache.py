"""The KV cache. It belongs to its caller, and is keyed by token ids.

A follow-up turn, a regenerate, an edit, an undo and a branch are all the same thing to it: a list
of ids that shares some prefix with the last one.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from glasschat.engine.backends.base import LOGITS, Backend, Pass, Probe, embed
from glasschat.weights.checkpoint import Checkpoint
from glasschat.weights.common.errors import CheckpointError
from glasschat.weights.common.progress import Progress, Reporter, ignore_progress
from glasschat.weights.tensors import Floats

RECENT_LOGITS = 24


def common_prefix(a: list[int], b: list[int]) -> int:
    length = min(len(a), len(b))
    if a[:length] == b[:length]:
        return length
    return next(n for n, (x, y) in enumerate(zip(a, b, strict=False)) if x != y)


class Cache:
    def __init__(self, checkpoint: Checkpoint, backend: Backend) -> None:
        self._checkpoint, self.backend = checkpoint, backend
        self.ids: list[int] = []
        self.computed = 0  # tokens put through the decoder so far
        self._storage: list[Any] = []
        self._recent: dict[int, Floats] = {}  # by how many of `ids` came before them
        self._long = False

    def crop(self, length: int) -> None:
        del self.ids[length:]
        self._recent = {n: logits for n, logits in self._recent.items() if n <= length}

    def _is_long(self, length: int) -> bool:
        return length > (self._checkpoint.spec.long_context_from or length)

    def recall(self, ids: list[int]) -> Floats | None:
        """The logits after `ids`, if they are still at hand."""
        if (
            len(ids) in self._recent
            and self._is_long(len(ids)) == self._long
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
        probe: Probe | None = None,
        *,
        tampered: bool = False,
        all_logits: bool = True,
        probed_at_once: int | None = None,
    ) -> Iterator[dict[str, Floats]]:
        """Run the decoder over what is not cached, and yield its results for `ids[first:]`.

        The probe applies from `first` on, or throughout if it is `tampered` with the model.
        """
        if self._is_long(len(ids)) != self._long:
            # LongRoPE turns every position by other angles past its threshold.
            self._long = not self._long
            self.crop(0)
        known = common_prefix(self.ids, ids)
        begin = start = min(known, first)
        if known < len(ids):
            self.crop(start)
        while start < len(ids):
            stop = min(start + self.backend.batch, len(ids))
            if probe and start < first:
                stop = min(stop, first)
            elif probed_at_once:
                stop = min(stop, start + probed_at_once)
            if len(ids) - begin > self.backend.batch:
                report(Progress("Reading", start - begin, len(ids) - begin, "tokens"))
            work = Pass(
                embed(self._checkpoint, ids[start:stop], start),
                position=start,
                outputs=max(0, stop - max(start, first if all_logits else len(ids) - 1)),
                long_context=self._long,
                replay=stop <= len(self.ids),
                probe=probe if tampered or start >= first else None,
            )
            result = self.backend.run(work, self._storage)
            if not np.isfinite(result[LOGITS]).all():
                self.crop(0)
                self._storage.clear()
                raise CheckpointError(
                    "The model's output is not a number (NaN or infinity). "
                    "Its weights are probably damaged: download or save them again."
                )
            self.ids += ids[len(self.ids) : stop]
            self.computed += stop - start
            if stop > first:
                yield result
            start = stop
