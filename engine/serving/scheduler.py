"""Decides what goes into each pass. A round is one pass, and one token for every reply."""

from collections import Counter, deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache

from glasschat.engine.api import Model
from glasschat.engine.backends.base import LOGITS
from glasschat.engine.cache import RECENT_LOGITS, WORTH_A_PASS
from glasschat.engine.generation.batch import COPIED_TOKENS
from glasschat.engine.generation.tally import MOST_IN_BATCH
from glasschat.engine.prefixes import common_prefix
from glasschat.engine.runner import Segment
from glasschat.engine.serving.choice import Choice, choices_of
from glasschat.engine.serving.jobs import Accepted, Job
from glasschat.engine.serving.prefix_cache import PrefixCache
from glasschat.engine.state.size import sequence_bytes

MOST_OF_ONE_JOB = MOST_IN_BATCH // 2
CHECKED_AT_ONCE = 8192  # tokens of one job's prompts, between two passes
PROMPTS_SHARE = 3  # they get one part in so many of a pass that replies are waiting on


def prompt_shares(lengths: Sequence[int], room: int) -> list[int]:
    """How many tokens each prompt may read. The oldest gets half, and the shortest the rest."""
    shares = [0] * len(lengths)
    if lengths:
        left = room - min(lengths[0], (room + 1) // 2)
        for n in sorted(range(1, len(lengths)), key=lengths.__getitem__):
            shares[n] = min(lengths[n], left)
            left -= shares[n]
        shares[0] = min(lengths[0], room - sum(shares))
    return shares


class Scheduler:
    """Not for use by two threads at once."""

    def __init__(self, model: Model, cache_bytes: int) -> None:
        self._model = model
        self._cache_bytes = cache_bytes
        self._size = cache(self._cache_size)
        self._prefixes = PrefixCache(model, self._size)
        self._unchecked: dict[Job, Iterator[None]] = {}
        self._waiting: dict[Job, deque[Choice]] = {}
        self._running: list[Choice] = []  # the oldest first

    @property
    def busy(self) -> bool:
        return bool(self._unchecked or self._waiting or self._running)

    @property
    def cache_bytes(self) -> int:
        """At most: memory that caches share counts for each of them."""
        return self._running_bytes() + self._prefixes.nbytes

    def add(self, job: Job) -> None:
        self._unchecked[job] = self._accept(job)

    def _accept(self, job: Job) -> Iterator[None]:
        """It pauses, since tokenizing hundreds of long prompts takes seconds."""
        choices = choices_of(job, self._model)
        prompts = []
        tokens = 0
        for choice in choices[:: job.order.samples]:
            if tokens > CHECKED_AT_ONCE:
                tokens = 0
                yield
            prompts.append(choice.checked_prompt())
            tokens += prompts[-1].tokens
        del self._unchecked[job]
        self._waiting[job] = deque(choices)
        job.report(Accepted(prompts))

    def fail_all(self, error: Exception) -> None:
        running = (choice.job for choice in self._running)
        self._fail({*self._unchecked, *self._waiting, *running}, error)

    def run_round(self) -> None:
        # 1. Let go of what is over, and take in what there is room for.
        self._release()
        for job, checking in list(self._unchecked.items()):
            with self._failing(job):
                next(checking, None)
        self._admit()
        self._fit_memory()
        for choice in list(self._running):
            self._attach(choice)
        # 2. One pass, unless a lone reply would rather make its own.
        alone = len(self._running) == 1 and self._running[0].is_writing
        ready = list(self._running) if alone else self._read()
        # 3. A token for each choice whose logits are there.
        for choice in ready:
            if not choice.job.cancelled:
                with self._failing(choice.job):
                    choice.write(alone=alone)
        self._release()

    @contextmanager
    def _failing(self, *jobs: Job) -> Iterator[None]:
        """An error ends these jobs, and no other."""
        try:
            yield
        except Exception as error:
            self._fail(set(jobs), error)

    def _fail(self, jobs: set[Job], error: Exception) -> None:
        for choice in self._running:
            if choice.job in jobs:
                choice.detach()  # there is no telling what state its cache is in
        for job in jobs:
            job.cancelled = True
            job.report(error)

    def _release(self) -> None:
        self._unchecked = {job: c for job, c in self._unchecked.items() if not job.cancelled}
        self._waiting = {job: w for job, w in self._waiting.items() if w and not job.cancelled}
        for choice in [c for c in self._running if c.ended or c.job.cancelled]:
            self._running.remove(choice)
            # One sample stands for its prompt, or many would push out every other conversation.
            if choice.cache and choice.is_first_sample:
                self._prefixes.keep(choice.cache)
            choice.detach()
        self._prefixes.shrink_to(self._cache_bytes - self._running_bytes())

    def _cache_size(self, tokens: int) -> int:
        info = self._model.info
        state = sequence_bytes(tokens + COPIED_TOKENS, info.cache_bytes_per_token, info.state_bytes)
        return state + 4 * RECENT_LOGITS * info.vocab_size

    def _running_bytes(self) -> int:
        return sum(self._size(choice.length) for choice in self._running)

    def _admit(self) -> None:
        """In order of arrival. One that must wait for memory is not overtaken."""
        counts = Counter(choice.job for choice in self._running)
        room = self._cache_bytes - self._running_bytes()
        for job, waiting in self._waiting.items():
            with self._failing(job):
                while waiting and counts[job] < MOST_OF_ONE_JOB:
                    room -= self._size(waiting[0].length)
                    if len(self._running) >= MOST_IN_BATCH or (room < 0 and self._running):
                        return
                    self._begin(waiting.popleft())
                    counts[job] += 1

    def _begin(self, choice: Choice) -> None:
        if not choice.is_scoring:
            ids = choice.ids
            reading = (other for other in self._running if not other.started)
            shared = {other: common_prefix(other.ids, ids) for other in reading}
            best = max(shared, key=shared.__getitem__, default=None)
            if best and shared[best] >= min(WORTH_A_PASS, len(ids)):
                choice.waits_for = best, shared[best]
        self._running.append(choice)

    def _fit_memory(self) -> None:
        """Replies grow. When they outgrow the limit, the newest goes back to wait."""
        while len(self._running) > 1 and self._running_bytes() > self._cache_bytes:
            choice = self._running.pop()
            choice.detach()
            waiting = self._waiting.pop(choice.job, deque())
            waiting.appendleft(choice)
            self._waiting = {choice.job: waiting} | self._waiting
        self._prefixes.shrink_to(self._cache_bytes - self._running_bytes())

    def _attach(self, choice: Choice) -> None:
        if choice.cache or choice.job.cancelled:
            return
        if choice.waits_for:
            other, shared = choice.waits_for
            if other in self._running and other.read < shared:
                return
        in_use = (other.cache for other in self._running if other.cache)
        with self._failing(choice.job):
            if choice.is_scoring:
                choice.attach(self._model.new_cache())
            else:
                choice.attach(self._prefixes.cache_for(choice.ids, in_use))

    def _read(self) -> list[Choice]:
        """Returns those that need no more."""
        unread = {choice: choice.unread() for choice in self._running if choice.cache}
        ready = [choice for choice, segment in unread.items() if segment is None]
        wanted = {choice: segment for choice, segment in unread.items() if segment}
        parts = self._plan(wanted, crowded=bool(ready))
        if parts:
            with self._failing(*(choice.job for choice in parts)):
                results = self._model.runner.run(list(parts.values()))
                for (choice, part), result in zip(parts.items(), results, strict=True):
                    choice.take_result(part, result[LOGITS])
        return ready + [choice for choice, part in parts.items() if part.end == choice.length]

    def _plan(self, wanted: dict[Choice, Segment], *, crowded: bool) -> dict[Choice, Segment]:
        parts = {choice: segment for choice, segment in wanted.items() if len(segment.ids) == 1}
        prompts = {choice: segment for choice, segment in wanted.items() if choice not in parts}
        batch = self._model.backend.batch
        room = min(batch - len(parts), batch // PROMPTS_SHARE) if parts or crowded else batch
        shares = prompt_shares([len(segment.ids) for segment in prompts.values()], room)
        for (choice, segment), share in zip(prompts.items(), shares, strict=True):
            if share:
                parts[choice] = choice.part_of(segment, share)
        return parts
