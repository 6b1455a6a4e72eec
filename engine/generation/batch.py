"""Several replies at once: one pass over the weights gives each its next token."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice

from glasschat.engine.backends.base import LOGITS
from glasschat.engine.cache import Cache
from glasschat.engine.generation.local import LocalSource
from glasschat.engine.generation.loop import Generation
from glasschat.engine.generation.tally import MOST_IN_BATCH, MOST_SAMPLES, Answer, distinct_answers
from glasschat.engine.machine import free_memory
from glasschat.engine.options import ModelInfo
from glasschat.engine.runner import Segment
from glasschat.engine.sampling.settings import Sampling
from glasschat.engine.state.size import sequence_bytes
from glasschat.engine.steps import Step
from glasschat.weights.common.errors import UsageError
from glasschat.weights.common.progress import Reporter, ignore_progress

COPIED_TOKENS = 256  # by a fork, as it writes into a shared block and then begins another


def read_together(
    wanted: Iterable[tuple[Cache, list[int]]], report: Reporter = ignore_progress
) -> None:
    """Leaves the logits after each list of ids in its cache. The caches are all one model's."""
    waiting: dict[Cache, Segment] = {}
    for cache, ids in wanted:
        segment = cache.segment_to(ids)
        room = cache.runner.backend.batch
        if len(segment.ids) > room:
            cache.logits(ids, report)
            continue
        if sum(len(s.ids) for s in (*waiting.values(), segment)) > room:
            _run(waiting)
            waiting = {}
        waiting[cache] = segment
    if waiting:
        _run(waiting)


def _run(segments: dict[Cache, Segment]) -> None:
    results = next(iter(segments)).runner.run(list(segments.values()))
    for (cache, segment), result in zip(segments.items(), results, strict=True):
        cache.take_result(segment, result[LOGITS])


def successive_seeds(sampling: Sampling, count: int) -> list[Sampling]:
    if not isinstance(count, int) or not 1 <= count <= MOST_SAMPLES:
        raise UsageError(f"Draw from 1 to {MOST_SAMPLES:,} samples, not {count!r:.40}.")
    first = sampling.seeded().seed or 0
    return [replace(sampling, seed=first + number) for number in range(count)]


def fitting_at_once(info: ModelInfo, sampling: Sampling) -> int:
    """How many samples may run together, if each writes all that it may."""
    tokens = info.context  # on torch, each has a copy of the prompt's keys and values
    if info.backend == "cpu":
        tokens = min(tokens, sampling.max_tokens + COPIED_TOKENS)
    each = sequence_bytes(tokens, info.cache_bytes_per_token, info.state_bytes)
    return max(1, min(MOST_IN_BATCH, free_memory() // 2 // max(1, each)))


class Batch:
    """Iterating gives (a reply's number, its next step), until every reply has ended.

    Replies that are given one cache must have one prompt. They share it until they part.
    """

    def __init__(
        self,
        replies: Iterable[Generation],
        at_once: int = MOST_IN_BATCH,
        report: Reporter = ignore_progress,
    ) -> None:
        self._report = report
        self._waiting = iter(replies)
        self._at_once = at_once
        self.replies = list(islice(self._waiting, at_once))  # those that have begun
        self._first_caches: dict[LocalSource, Cache] = {}

    def __iter__(self) -> Iterator[tuple[int, Step]]:
        first = 0
        while wave := list(enumerate(self.replies[first:], first)):
            while going := [(number, reply) for number, reply in wave if reply.reason is None]:
                yield from self._advance(going)
            self._drop_forks()
            first = len(self.replies)
            self.replies += islice(self._waiting, self._at_once)

    def answers(self) -> list[Answer]:
        """Finishes the replies, and gives each distinct text with its share, commonest first."""
        for _ in self:
            pass
        return distinct_answers([reply.text for reply in self.replies])

    def _advance(self, going: Sequence[tuple[int, Generation]]) -> Iterator[tuple[int, Step]]:
        if len(going) == 1:  # left to run on, it can guess, or keep a server's stream open
            ((number, reply),) = going
            yield from ((number, step) for step in reply)
            return
        self._read([reply for _, reply in going])
        for number, reply in going:
            if reply.reason is None:  # the caller may have ended it meanwhile
                yield number, reply.advance()

    def _read(self, replies: Sequence[Generation]) -> None:
        local = [(r.source, r.tokens) for r in replies if isinstance(r.source, LocalSource)]
        ways: dict[Cache, dict[tuple[int, ...], Cache]] = {}
        for source, tokens in local:
            forks = ways.setdefault(source.cache, {})
            way = tuple(source.ids_of(tokens))
            if way not in forks:
                forks[way] = source.cache.fork() if forks else source.cache
            self._first_caches.setdefault(source, source.cache)
            source.cache = forks[way]
        unread = dict(filter(None, (source.unread(tokens) for source, tokens in local)))
        read_together(unread.items(), self._report)

    def _drop_forks(self) -> None:
        """Or a thousand finished samples would each hold their keys and values."""
        while self._first_caches:
            source, cache = self._first_caches.popitem()
            source.cache = cache
