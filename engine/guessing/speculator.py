"""Grows a tree of guesses, the likeliest first, for as long as one more is worth its time.

A guess never decides anything. It only leaves logits in the cache, which the loop finds there if
it really draws that token. So the reply is the same with or without, and the size of the tree is
free to follow the clock.
"""

import heapq
import time
from collections import deque
from collections.abc import Hashable, Iterator
from functools import cached_property
from statistics import median
from typing import NamedTuple

from glasschat.engine.backends.base import MOST_TREE_TOKENS
from glasschat.engine.cache import Branch, Cache
from glasschat.engine.guessing.draft import Draft
from glasschat.engine.guessing.estimates import Allowance, PassCosts, TrackRecord
from glasschat.engine.guessing.phrases import LONGEST_CONTEXT, Odds, Phrases
from glasschat.engine.guessing.repeats import Matches, Repeats
from glasschat.engine.sampling.sampler import Sampler
from glasschat.engine.state.snapshots import MOST_GUESSES
from glasschat.engine.text.tokenizer import Tokenizer
from glasschat.weights.common.progress import Reporter
from glasschat.weights.tensors import Floats

CHILDREN = 4  # the most guesses at one place
TEXT_TRUST = 0.8  # phrases and repeats claim a little too much
# A guess must be worth this many times its price. Both are estimates, and the guesses that are
# picked are those that they flatter.
MARGIN = 1.35
DRAFT_ODDS = 0.65  # of its best guess, until we know better


class _Guess(NamedTuple):
    token: int
    record: TrackRecord
    kind: Hashable
    claimed: float  # its odds, before the record has its say


class _Position(NamedTuple):
    """Where in a reply the guessing begins."""

    sampler: Sampler
    ids: list[int]
    reply: list[int]


class Speculator:
    def __init__(self, tokenizer: Tokenizer, draft: Draft | None = None) -> None:
        self.draft = draft
        self._tokenizer = tokenizer
        self._repeats = Repeats()
        self._text_record = TrackRecord(TEXT_TRUST)
        self._draft_record = TrackRecord()
        self._draft_best_record = TrackRecord()  # of its first choice, whatever it claimed
        self._costs = PassCosts()
        self._draft_costs = deque([draft.size if draft else 0.0], maxlen=9)
        self._rate = 1.0  # the tokens lately expected of a pass, for each unit of its cost
        self._for_more_guesses = Allowance()
        self._for_the_draft = Allowance()
        self._spent = 0.0  # on the draft, for the tree at hand
        self._start = 0  # the length of the text that it grew from
        self._guessed: dict[Branch, list[_Guess]] = {}  # even one not used teaches us the odds

    @cached_property
    def _phrases(self) -> Phrases:
        return Phrases.of(self._tokenizer)

    def logits(
        self,
        cache: Cache,
        sampler: Sampler,
        ids: list[int],
        reply: list[int],
        deepest: int,
        report: Reporter,
    ) -> Floats:
        self._learn(ids)
        unread = max(1, cache.count_unread(ids))
        if not reply or unread >= MOST_TREE_TOKENS:
            return cache.logits(ids, report)
        tree_tokens = cache.runner.tree_tokens(cache.state)
        chances: dict[Branch, float] = {}
        if self._costs.ready:
            most = min(tree_tokens or MOST_GUESSES, MOST_TREE_TOKENS) - unread
            position = _Position(sampler, ids, reply)
            chances = self._grow(position, unread, most, deepest, branching=bool(tree_tokens))
        started = time.perf_counter()
        logits = cache.logits_with_tree(ids, list(chances), report)
        self._costs.record(unread + len(chances), time.perf_counter() - started)
        return logits

    def _learn(self, ids: list[int]) -> None:
        written = tuple(ids[self._start :]) if len(ids) - self._start <= MOST_TREE_TOKENS else ()
        for depth, actual in enumerate(written):
            for guess in self._guessed.get(written[:depth], ()):
                guess.record.add(guess.kind, guess.claimed, hit=guess.token == actual)
        self._start = len(ids)
        self._guessed = {}

    def _grow(
        self, position: _Position, unread: int, most: int, deepest: int, *, branching: bool
    ) -> dict[Branch, float]:
        """Each guess that is worth checking, with the chance that the reply goes that way."""
        self._repeats.read(position.ids)
        self._for_more_guesses.earn()
        self._for_the_draft.earn()
        self._spent = 0.0
        chances: dict[Branch, float] = {}
        waiting: list[tuple[float, Branch, Matches]] = []
        path: Branch = ()
        chance = 1.0
        matches = self._repeats.matches
        while len(chances) < most:
            price = MARGIN * self._rate * self._costs.extra(unread + len(chances))
            if len(path) < deepest and (chance > price or not path):
                for token, odds in self._children(position, path, chance, matches, price):
                    heapq.heappush(waiting, (-chance * odds, (*path, token), matches))
            if not waiting or (-waiting[0][0] < price and not self._for_more_guesses.spend(price)):
                break
            negated, path, matches = heapq.heappop(waiting)
            chance = chances[path] = -negated
            matches = self._repeats.after(matches, path[-1])
            if not branching:
                waiting.clear()
        cost = self._costs.of(unread + len(chances)) + self._spent
        self._rate += 0.05 * ((1 + sum(chances.values())) / cost - self._rate)
        return chances

    def _children(
        self, position: _Position, path: Branch, chance: float, matches: Matches, price: float
    ) -> Iterator[tuple[int, float]]:
        usual = self._phrases.after([*position.ids[-LONGEST_CONTEXT:], *path])
        odds = self._repeats.blend(matches, usual)
        best = max(odds.values(), default=0.0)
        # A low draw picks the model's favourite, which is easier to guess.
        draw = int(3 * position.sampler.draw_for(len(position.reply) + len(path)))
        record = self._text_record
        guessed = self._guessed[path] = []
        if drafted := self._ask_draft(position, path, chance, best, price):
            odds = drafted
            record = self._draft_record
            first = max(odds, key=odds.__getitem__)
            guessed.append(_Guess(first, self._draft_best_record, 0, DRAFT_ODDS))
        for rank, token in enumerate(heapq.nlargest(CHILDREN, odds, key=odds.__getitem__)):
            kind = draw, rank == 0, odds[token] > 0.5
            guessed.append(_Guess(token, record, kind, odds[token]))
            yield token, record.corrected(kind, odds[token])

    def _ask_draft(
        self, position: _Position, path: Branch, chance: float, best: float, price: float
    ) -> Odds:
        """Nothing, unless it is likely to add more than its time is worth."""
        if self.draft is None:
            return {}
        gain = chance * self._draft_best_record.corrected(0, DRAFT_ODDS) - max(price, chance * best)
        cost = median(self._draft_costs)
        if gain < self._rate * cost and not self._for_the_draft.spend(cost):
            return {}
        ids = [*position.ids, *path]
        if not self.draft.is_near(ids, len(position.reply)):
            return {}
        self.draft.catch_up(ids)
        started = time.perf_counter()
        odds = self.draft.odds(position.sampler, ids, [*position.reply, *path], CHILDREN)
        self._draft_costs.append((time.perf_counter() - started) / self._costs.unit_seconds)
        self._spent += cost
        return odds
