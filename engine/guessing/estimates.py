"""What guesses cost and how often they are right, learned as a reply is written."""

from collections import defaultdict, deque
from collections.abc import Hashable
from statistics import median

from glasschat.engine.backends.base import MOST_TREE_TOKENS

FIRST_EXTRA_COST = 0.2  # of one more token in a pass, until it is measured
LEAST_EXTRA_COST = 0.02
SAMPLES = 7
PRIOR_HITS = 3
FADING = 0.98
TRIAL_SHARE = 0.008  # of each pass
MOST_SAVED = 2.0
MOST_SURE = 0.97


class PassCosts:
    """The time of a pass by its number of tokens, where a pass of one takes 1.

    The machine's speed is followed apart from that, since it changes much more quickly.
    """

    def __init__(self) -> None:
        self._speeds: deque[float] = deque(maxlen=5)  # each as the seconds for a cost of 1
        self._samples: dict[int, deque[float]] = defaultdict(lambda: deque(maxlen=SAMPLES))
        self._costs = self._estimate()

    @property
    def ready(self) -> bool:
        return len(self._speeds) > 1

    @property
    def unit_seconds(self) -> float:
        return median(self._speeds)

    def of(self, tokens: int) -> float:
        return self._costs[tokens]

    def extra(self, tokens: int) -> float:
        """Of one token more than that. Looking further on keeps one slow size from barring all."""
        further = self._costs[tokens + 1 : tokens + 4]
        slopes = ((cost - self._costs[tokens]) / n for n, cost in enumerate(further, 1))
        return max(LEAST_EXTRA_COST, min(slopes, default=1.0))

    def record(self, tokens: int, seconds: float) -> None:
        if self.ready:
            self._samples[tokens].append(seconds / self.unit_seconds)
            self._costs = self._estimate()
        self._speeds.append(seconds / self._costs[tokens])

    def _estimate(self) -> list[float]:
        """A size that has seldom been tried is taken to go on as the smaller ones do."""
        costs = [0.0, median([1.0, *self._samples[1]])]
        for tokens in range(2, MOST_TREE_TOKENS + 1):
            slope = (costs[-1] - costs[1]) / (tokens - 2) if tokens > 2 else FIRST_EXTRA_COST
            expected = costs[-1] + max(1.15 * slope, LEAST_EXTRA_COST)
            costs.append(median([expected, *self._samples[tokens]]))
        return costs


class TrackRecord:
    """How one source's guesses have lately done, against the odds that it claimed for them.

    Each kind of guess is taken to do as all do, until it has a record of its own.
    """

    def __init__(self, trust: float = 1.0) -> None:
        self._trust = trust  # the share of its claims that is believed at first
        self._tally: dict[Hashable, tuple[float, float]] = {}  # hits, and how many were expected

    def _ratio(self, kind: Hashable, prior: float) -> float:
        hits, expected = self._tally.get(kind, (0.0, 0.0))
        return (hits + prior * PRIOR_HITS) / (expected + PRIOR_HITS)

    def corrected(self, kind: Hashable, claimed: float) -> float:
        return min(MOST_SURE, claimed * self._ratio(kind, self._ratio(None, self._trust)))

    def add(self, kind: Hashable, claimed: float, *, hit: bool) -> None:
        fading = FADING**claimed
        for key in (kind, None):
            hits, expected = self._tally.get(key, (0.0, 0.0))
            self._tally[key] = fading * hits + hit, fading * expected + claimed


class Allowance:
    """Time for trying what seems not to pay. Without it, one bad estimate would stand for good."""

    def __init__(self) -> None:
        self._saved = 0.0

    def earn(self) -> None:
        self._saved = min(self._saved + TRIAL_SHARE, MOST_SAVED)

    def spend(self, cost: float) -> bool:
        """If there is enough."""
        if self._saved < cost:
            return False
        self._saved = 0.0
        return True
