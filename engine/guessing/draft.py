"""Guesses from a small model with the same vocabulary."""

import math

from glasschat.engine.cache import Cache, common_prefix
from glasschat.engine.guessing.phrases import Odds
from glasschat.engine.sampling.pool import largest
from glasschat.engine.sampling.sampler import Sampler

CANDIDATES = 4
CATCH_UP_SHARE = 0.3  # of the time spent on the reply so far
READING_SPEED = 6  # how many tokens it reads in the time that it takes to write one
DRAW_SPREAD = 0.12  # how far apart the two models' running sums of probability tend to be
BY_DRAW = 0.6  # how much of a candidate's odds rests on the draw; the models may rank otherwise
TRUST = 0.9


class Draft:
    def __init__(self, cache: Cache, size: float) -> None:
        """`size` is its share of the main model's."""
        self.cache = cache
        self.size = size

    def can_read(self, ids: list[int]) -> bool:
        return len(ids) <= self.cache.runner.checkpoint.spec.max_context

    def unread(self, ids: list[int]) -> int:
        return len(ids) - common_prefix(self.cache.ids, ids)

    def is_near(self, ids: list[int], written: int) -> bool:
        """A long prompt is read only once the reply is long enough to suggest that it will pay."""
        steps_to_read = self.unread(ids) * self.size / READING_SPEED
        return self.can_read(ids) and steps_to_read <= 0.5 + CATCH_UP_SHARE * written

    def odds(self, sampler: Sampler, ids: list[int], reply: list[int]) -> Odds:
        """It samples with the very draw that the main model will use."""
        sampled = sampler.sample(self.cache.logits(ids), ids, reply, constrained=False)
        pool = sampled.final if sampled.draw else sampled.model
        places = largest(pool.scores, 2 * CANDIDATES if sampled.draw else CANDIDATES)
        draw = sampled.draw.value if sampled.draw else 0.0
        odds: Odds = {}
        start = 0.0
        for token, share in zip(
            pool.ids[places].tolist(), pool.probabilities[places].tolist(), strict=True
        ):
            near_draw = _below(start + share, draw) - _below(start, draw)
            odds[token] = TRUST * (BY_DRAW * near_draw + (1 - BY_DRAW) * share)
            start += share
        return odds


def _below(running_sum: float, draw: float) -> float:
    """The chance that the main model's own sum, up to the same token, has passed the draw."""
    if running_sum <= 0:
        return 0.0
    return 1 / (1 + math.exp((draw - running_sum) / DRAW_SPREAD))
