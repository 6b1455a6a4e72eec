"""Guesses from a small model with the same vocabulary."""

from glasschat.engine.cache import Cache
from glasschat.engine.guessing.phrases import Odds
from glasschat.engine.sampling.pool import largest
from glasschat.engine.sampling.sampler import Sampler

FEW_TOKENS = 4
OWN_PICK = 0.25  # of the odds go to the token that it draws; the rest follow its probabilities
CATCH_UP_SHARE = 0.3  # of the time spent on the reply so far
READING_SPEED = 6  # how many tokens it reads in the time that it takes to write one


class Draft:
    def __init__(self, cache: Cache, size: float) -> None:
        """`size` is its share of the main model's."""
        self.cache = cache
        self.size = size

    def can_read(self, ids: list[int]) -> bool:
        return len(ids) <= self.cache.runner.checkpoint.spec.max_context

    def is_near(self, ids: list[int], written: int) -> bool:
        """A long prompt is read only once the reply is long enough to suggest that it will pay."""
        steps_to_read = self.cache.count_unread(ids) * self.size / READING_SPEED
        return self.can_read(ids) and steps_to_read <= 0.5 + CATCH_UP_SHARE * written

    def catch_up(self, ids: list[int]) -> None:
        """So that `odds` takes about one step, and can be timed."""
        if self.cache.count_unread(ids) > FEW_TOKENS:
            self.cache.read(ids[:-1])

    def odds(self, sampler: Sampler, ids: list[int], reply: list[int], count: int) -> Odds:
        """Of its `count` favourites, under the main model's settings and with its very draw."""
        sampled = sampler.sample(self.cache.logits(ids), ids, reply, constrained=False)
        pool = sampled.final if sampled.draw else sampled.model
        places = largest(pool.scores, count)
        shares = (1 - OWN_PICK) * pool.probabilities[places]
        odds = dict(zip(pool.ids[places].tolist(), shares.tolist(), strict=True))
        odds[sampled.token] = odds.get(sampled.token, 0) + OWN_PICK
        return odds
