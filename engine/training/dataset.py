"""The examples of a fine-tuning run: those that are trained on, and those that are held out."""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from statistics import median

import numpy as np

from glasschat.engine.training.data import Record
from glasschat.engine.training.examples import Example, ExampleMaker
from glasschat.weights.common.errors import UsageError
from glasschat.weights.common.progress import Progress, Reporter

HELD_OUT_EVERY = 10
MOST_HELD_OUT = 16  # every checkup reads them all
MOST_PLACES_NAMED = 3


class Dataset:
    def __init__(
        self, records: Sequence[Record], maker: ExampleMaker, seed: int, report: Reporter
    ) -> None:
        self._seed = seed
        self._order = lru_cache(maxsize=2)(self._shuffled)
        self.notices: list[str] = []  # of all that is left out
        groups = self._tokenize(records, maker, report)
        if not groups:
            raise UsageError(f"There is nothing to learn from. {' '.join(self.notices)}")
        held = _choose_held_out(groups, seed)
        self.held_out = [groups[number][0] for number in sorted(held)]
        self.training = [e for n, group in enumerate(groups) if n not in held for e in group]
        if not held:
            self.notices.append(
                f"With fewer than {HELD_OUT_EVERY} different examples, none is held out."
            )

    def _tokenize(
        self, records: Sequence[Record], maker: ExampleMaker, report: Reporter
    ) -> list[list[Example]]:
        """Copies of an example are one group, as are chats that begin with the same exchange."""
        groups: dict[bytes, list[Example]] = defaultdict(list)
        too_long: dict[str, int] = {}
        empty = []
        for number, record in enumerate(records):
            report(Progress("Tokenizing", number, len(records)))
            tokenized = maker.tokenize(record)
            for group in tokenized.groups:
                groups[group[0].ids[: group[0].first_run.stop].tobytes()] += group
            if tokenized.too_long:
                too_long[record.place] = tokenized.too_long
            elif not tokenized.groups:
                empty.append(record.place)
        if count := sum(too_long.values()):
            replies = "1 reply that ends" if count == 1 else f"{count:,} replies that end"
            self.notices.append(
                f"Left out: {replies} past {maker.chat_context:,} tokens, in "
                f"{_listed(list(too_long))}. Raise --context, or shorten the chat."
            )
        if empty:
            self.notices.append(f"Left out, for having no reply or text: {_listed(empty)}.")
        return list(groups.values())

    def batch(self, step: int, size: int) -> list[Example]:
        """Every example has its turn, in a new order each time round."""
        turns = (divmod(n, len(self.training)) for n in range(step * size, (step + 1) * size))
        return [self.training[self._order(epoch)[place]] for epoch, place in turns]

    def _shuffled(self, epoch: int) -> list[int]:
        random = np.random.default_rng([self._seed, epoch])
        order: list[int] = random.permutation(len(self.training)).tolist()
        return order


def _choose_held_out(groups: Sequence[Sequence[Example]], seed: int) -> set[int]:
    """Never a large group, which could be most of the data."""
    usual_size = median(map(len, groups))
    small = [number for number, group in enumerate(groups) if len(group) <= usual_size]
    count = min(len(groups) // HELD_OUT_EVERY, MOST_HELD_OUT)
    return set(np.random.default_rng(seed).choice(small, count, replace=False).tolist())


def _listed(places: Sequence[str]) -> str:
    named = ", ".join(places[:MOST_PLACES_NAMED])
    others = len(places) - MOST_PLACES_NAMED
    return f"{named} and {others:,} more" if others > 0 else named
