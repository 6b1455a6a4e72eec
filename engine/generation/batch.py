"""Several replies at once: one pass over the weights gives each its next token."""

from collections.abc import Iterable, Iterator, Sequence

from glasschat.engine.backends.base import LOGITS
from glasschat.engine.cache import Cache
from glasschat.engine.generation.local import LocalSource
from glasschat.engine.generation.loop import Generation
from glasschat.engine.runner import Segment
from glasschat.engine.steps import Step

MOST_IN_BATCH = 64


def read_together(wanted: Iterable[tuple[Cache, list[int]]]) -> None:
    """Leaves the logits after each list of ids in its cache. The caches are all one model's."""
    waiting: dict[Cache, Segment] = {}
    for cache, ids in wanted:
        segment = cache.segment_to(ids)
        room = cache.runner.backend.batch
        if len(segment.ids) > room:
            cache.logits(ids)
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
        cache.take_result(segment, result[LOGITS][0])


class Batch:
    """Iterating gives (a reply's number, its next step), until every reply has ended."""

    def __init__(self, replies: Sequence[Generation]) -> None:
        self.replies = replies

    def __iter__(self) -> Iterator[tuple[int, Step]]:
        while going := [(n, reply) for n, reply in enumerate(self.replies) if reply.reason is None]:
            read_together(unread for _, reply in going if (unread := _unread(reply)))
            for number, reply in going:
                if reply.reason is None:  # the caller may have ended it meanwhile
                    yield number, reply.advance()


def _unread(reply: Generation) -> tuple[Cache, list[int]] | None:
    assert isinstance(reply.source, LocalSource)
    return reply.source.unread(reply.tokens)
