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
from glasschat.engine.cache import Branch, Cache, common_prefix
from glasschat.engine.guessing.draft import Draft
from glasschat.engine.guessing.estimates import PassCosts, Record
from glasschat.engine.guessing.phrases import LONGEST_CONTEXT, Odds, Phrases
from glasschat.engine.guessing.repeats import Matches, Repeats
from glasschat.engine.sampling.sampler import Sampler
from glasschat.engine.state.snapshots import MOST_GUESSES
from glasschat.engine.text.tokenizer import Tokenizer
from glasschat.weights.common.progress import Reporter
from glasschat.weights.tensors import Floats

CHILDREN = 4
TRY_MORE_EVERY = 12  # passes; without that, a cost that was once too high would stay so
DRAFT_ODDS = 0.6  # of its best guess, until we know better
DRAFT_SHARE = 0.8  # of the blend with the other guesses
SURE_REPEAT = 0.8
ANY_DRAFT = "draft"


class _Guess(NamedTuple):
    token: int
    kind: Hashable
    claimed: float  # its odds, before `Record` has its say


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
        self._record = Record()
        self._costs = PassCosts()
        self._draft_costs = deque([draft.size if draft else 0.0], maxlen=9)
        self._rate = 1.0  # the tokens lately expected of a pass, for each unit of its cost
        self._passes = 0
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
        unread = max(1, len(ids) - cache.state.reachable(common_prefix(cache.ids, ids)))
        if not reply or unread >= MOST_TREE_TOKENS:
            return cache.logits(ids, report)
        tree_tokens = cache.runner.tree_tokens(cache.state)
        chances: dict[Branch, float] = {}
        if self._costs.ready:
            most = min(tree_tokens or MOST_GUESSES, MOST_TREE_TOKENS) - unread
            position = _Position(sampler, ids, reply)
            chances = self._grow(position, unread, most, deepest, branching=bool(tree_tokens))
        trunk = _trunk(chances)
        branches = [path for path in chances if path != trunk[: len(path)]]
        started = time.perf_counter()
        logits = cache.logits(ids, report, trunk, branches)
        self._costs.record(unread + len(chances), time.perf_counter() - started)
        return logits

    def _learn(self, ids: list[int]) -> None:
        written = tuple(ids[self._start :]) if len(ids) - self._start <= MOST_TREE_TOKENS else ()
        for depth, actual in enumerate(written):
            for guess in self._guessed.get(written[:depth], ()):
                self._record.add(guess.kind, guess.claimed, hit=guess.token == actual)
        self._start = len(ids)
        self._guessed = {}

    def _grow(
        self, position: _Position, unread: int, most: int, deepest: int, *, branching: bool
    ) -> dict[Branch, float]:
        """Each guess that is worth checking, with the chance that the reply goes that way."""
        self._repeats.read(position.ids)
        self._passes += 1
        self._spent = 0.0
        chances: dict[Branch, float] = {}
        waiting: list[tuple[float, Branch, Matches]] = []
        path: Branch = ()
        chance, matches = 1.0, self._repeats.matches
        one_more = self._passes % TRY_MORE_EVERY == 0
        while len(chances) < most:
            price = self._rate * self._costs.extra(unread + len(chances))
            if len(path) < deepest and (chance > price or one_more):
                for token, odds in self._children(position, path, chance, matches, price):
                    heapq.heappush(waiting, (-chance * odds, (*path, token), matches))
            if not waiting or (-waiting[0][0] < price and not one_more):
                break
            negated, path, matches = heapq.heappop(waiting)
            chance = chances[path] = -negated
            matches = self._repeats.after(matches, path[-1])
            one_more &= chance >= price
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
        source: Hashable = int(3 * position.sampler.draw_for(len(position.reply) + len(path)))
        guessed = self._guessed[path] = []
        if drafted := self._ask_draft(position, path, chance, best, price):
            odds = _blend(drafted, odds, DRAFT_SHARE if best < SURE_REPEAT else 1 - best)
            source = ANY_DRAFT
            guessed.append(_Guess(max(odds, key=odds.__getitem__), ANY_DRAFT, DRAFT_ODDS))
        for token in heapq.nlargest(CHILDREN, odds, key=odds.__getitem__):
            guess = _Guess(token, (source, int(4 * odds[token] ** 0.5)), odds[token])
            guessed.append(guess)
            yield token, self._record.corrected(guess.kind, guess.claimed)

    def _ask_draft(
        self, position: _Position, path: Branch, chance: float, best: float, price: float
    ) -> Odds:
        """Nothing, unless it is likely to add more than its time is worth."""
        if self.draft is None:
            return {}
        gain = chance * self._record.corrected(ANY_DRAFT, DRAFT_ODDS) - max(price, chance * best)
        cost = median(self._draft_costs)
        due = not path and self._passes % TRY_MORE_EVERY == 0
        if gain < self._rate * cost and not due:
            return {}
        ids = [*position.ids, *path]
        if not self.draft.is_near(ids, len(position.reply)):
            return {}
        is_one_step = self.draft.unread(ids) <= 2
        started = time.perf_counter()
        odds = self.draft.odds(position.sampler, ids, [*position.reply, *path])
        if is_one_step:
            self._draft_costs.append((time.perf_counter() - started) / self._costs.unit_seconds)
        self._spent += cost
        return odds


def _blend(first: Odds, second: Odds, share: float) -> Odds:
    tokens = first.keys() | second.keys()
    return {t: share * first.get(t, 0) + (1 - share) * second.get(t, 0) for t in tokens}


def _trunk(chances: dict[Branch, float]) -> Branch:
    """The likeliest guess at each fork. They are listed likeliest first."""
    trunk: Branch = ()
    for path in chances:
        if path[:-1] == trunk:
            trunk = path
    return trunk
