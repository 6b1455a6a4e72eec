"""What followed the last few tokens, where they came before in the same text."""

from collections import defaultdict

from glasschat.engine.guessing.phrases import Odds
from glasschat.engine.prefixes import common_prefix

# The length of each earlier stretch that ends as the text does, by the place that follows it.
type Matches = dict[int, int]

RECENT_USES = 12  # of a token, at which a new match may begin
LONGEST = 12
# By a match's length: its weight, where all that the built-in phrases say weighs 1.
WEIGHTS = (0, 0.12, 0.5, 1.0, 1.6, 2.2, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0, 10.0)


class Repeats:
    def __init__(self) -> None:
        self._ids: list[int] = []
        self._uses: dict[int, list[int]] = defaultdict(list)  # the places of each token
        self.matches: Matches = {}

    def read(self, ids: list[int]) -> None:
        known = common_prefix(self._ids, ids)
        if known < len(self._ids):
            # The end is read again, to find its matches.
            known = max(0, known - LONGEST)
            self.matches = {}
            while len(self._ids) > known:
                self._uses[self._ids.pop()].pop()
        for place, token in enumerate(ids[known:], known):
            near_end = len(ids) - place <= LONGEST
            self.matches = self.after(self.matches, token) if near_end else {}
            self._uses[token].append(place)
            self._ids.append(token)

    def after(self, matches: Matches, token: int) -> Matches:
        """The matches once the text has gone on with that token."""
        ids = self._ids
        longer = {place + 1: 1 for place in self._uses.get(token, ())[-RECENT_USES:]}
        going_on = [(n, place) for place, n in matches.items() if ids[place : place + 1] == [token]]
        for length, place in sorted(going_on)[-RECENT_USES:]:
            longer[place + 1] = min(length + 1, LONGEST)
        return longer

    def blend(self, matches: Matches, usual: Odds) -> Odds:
        """Each match votes for what followed it."""
        votes = dict(usual)
        total = 1.0
        for place, length in matches.items():
            if place < len(self._ids):
                token = self._ids[place]
                votes[token] = votes.get(token, 0) + WEIGHTS[length]
                total += WEIGHTS[length]
        return {token: vote / total for token, vote in votes.items()}
