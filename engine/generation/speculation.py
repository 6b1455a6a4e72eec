"""Guessing the next few tokens, so that one pass over the weights can check them all.

A guess never decides anything. It only leaves logits in the cache, which the loop finds there if
it really draws that token. So the reply is the same with or without, and the lengths of the
guesses are free to follow the clock.
"""

import time
from array import array
from collections import defaultdict, deque
from collections.abc import Hashable
from statistics import median

from glasschat.engine.cache import Cache, common_prefix
from glasschat.engine.sampling.sampler import Sampler
from glasschat.weights.common.progress import Reporter
from glasschat.weights.tensors import Floats

MOST_GUESSES = 7
# The length of the matching n-gram → how often its sequel is right, until we know better.
NGRAM_PRIORS = {12: 0.85, 6: 0.7, 4: 0.5, 3: 0.35, 2: 0.2}
ANY_DRAFT = "draft"
CATCH_UP_SHARE = 0.3  # of the time spent on the reply so far


class Odds:
    """How often each kind of guess has been right lately."""

    def __init__(self) -> None:
        self._tally: dict[Hashable, tuple[float, float]] = defaultdict(lambda: (0.0, 0.0))

    def of(self, kind: Hashable, prior: float) -> float:
        right, tried = self._tally[kind]
        return (right + 4 * prior) / (tried + 4)

    def record(self, kind: Hashable, right: float, tried: float = 1) -> None:
        before = self._tally[kind]
        self._tally[kind] = (0.97 * before[0] + right, 0.97 * before[1] + tried)


def ngram_guess(ids: list[int]) -> tuple[int, int] | None:
    """What followed the longest earlier match of the last tokens, and that match's length."""
    data = array("I", ids).tobytes()
    found = None
    for length in reversed(NGRAM_PRIORS):
        at = data.rfind(data[-4 * length :], 0, -4)
        if at < 0 or at % 4:
            break
        found = ids[at // 4 + length], length
    return found


class Speculator:
    def __init__(self, draft: Cache | None, draft_size: float, draft_context: int) -> None:
        """`draft_size` is the draft model's share of the main model's size."""
        self._draft, self._draft_size, self._draft_context = draft, draft_size, draft_context
        self._odds = Odds()
        self._plain_seconds: deque[float] = deque(maxlen=5)
        # As shares of a plain step: one more token in a pass, and one step of the draft model.
        self._extra_costs = deque([0.08], maxlen=9)
        self._draft_costs = deque([draft_size], maxlen=9)
        self._pending: tuple[int, list[tuple[int, list[Hashable]]]] = (0, [])

    def logits(
        self,
        cache: Cache,
        sampler: Sampler,
        ids: list[int],
        reply: list[int],
        most: int,
        report: Reporter,
    ) -> Floats:
        self._learn(ids)
        one_step = cache.ids[: len(ids) - 1] == ids[:-1]
        guesses = []
        if one_step and len(self._plain_seconds) > 1:
            guesses = self._guess(sampler, ids, reply, min(most, MOST_GUESSES))
        started = time.perf_counter()
        logits = cache.logits(ids, report, guesses)
        seconds = time.perf_counter() - started
        if guesses:
            self._extra_costs.append(max(0.02, (seconds / self._step_seconds - 1) / len(guesses)))
        elif one_step:
            self._plain_seconds.append(seconds)
            if len(reply) % 8 == 0:  # forget bad luck slowly, or we would never try again
                self._extra_costs.append(0.08)
                self._draft_costs.append(self._draft_size)
                self._odds.record(ANY_DRAFT, 0, 0)
        return logits

    @property
    def _step_seconds(self) -> float:
        return median(self._plain_seconds)

    def _learn(self, ids: list[int]) -> None:
        (start, guessed), self._pending = self._pending, (0, [])
        if not 0 < len(ids) - start <= len(guessed) + 1:
            return
        for actual, (guess, kinds) in zip(ids[start:], guessed, strict=False):
            for kind in kinds:
                self._odds.record(kind, actual == guess)

    def _guess(self, sampler: Sampler, ids: list[int], reply: list[int], most: int) -> list[int]:
        """Go on while the next guess's chance of being used is worth more than its cost."""
        guesses: list[int] = []
        self._pending = (len(ids), guessed := [])
        extra, drafting = median(self._extra_costs), median(self._draft_costs)
        chance, tokens, cost = 1.0, 1.0, 1.0  # of all so far being right; expected yield; its price
        while len(guesses) < most:
            context, worth = ids + guesses, chance * cost / tokens
            token, odds, kinds = None, 0.0, list[Hashable]()
            if ngram := ngram_guess(context):
                token, kinds = ngram[0], [ngram[1]]
                odds = self._odds.of(ngram[1], NGRAM_PRIORS[ngram[1]])
            gain = worth * self._odds.of(ANY_DRAFT, 0.6) - drafting
            if gain > max(extra, worth * odds) and self._draft_is_near(context, len(reply)):
                token, confidence = self._ask_draft(sampler, context, reply + guesses)
                kinds, cost = [ANY_DRAFT, (ANY_DRAFT, round(confidence * 4))], cost + drafting
                odds = self._odds.of(kinds[1], 0.15 + 0.7 * confidence)
            if token is None:
                break
            guessed.append((token, kinds))  # even a guess not used teaches us the odds
            if worth * odds < extra:
                break
            guesses.append(token)
            chance *= odds
            tokens, cost = tokens + chance, cost + extra
        return guesses

    def _draft_is_near(self, ids: list[int], written: int) -> bool:
        """A long prompt is read only once the reply is long enough to suggest that it will pay."""
        if self._draft is None or len(ids) > self._draft_context:
            return False
        unread = len(ids) - common_prefix(self._draft.ids, ids)
        steps_to_read = (
            unread * self._draft_size / 6
        )  # reading is several times faster than writing
        return steps_to_read <= 0.5 + CATCH_UP_SHARE * written

    def _ask_draft(self, sampler: Sampler, ids: list[int], reply: list[int]) -> tuple[int, float]:
        """It samples with the very draw that the main model will use."""
        assert self._draft is not None
        started, computed = time.perf_counter(), self._draft.computed
        sampled = sampler.sample(self._draft.logits(ids), ids, reply, constrained=False)
        if self._draft.computed - computed <= 2:
            self._draft_costs.append((time.perf_counter() - started) / self._step_seconds)
        pool = sampled.final if sampled.draw else sampled.model
        return sampled.token, float(pool.probabilities_of([sampled.token])[0])
