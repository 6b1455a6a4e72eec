"""The candidates still in the running, and ways to rank them without sorting a vocabulary."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from glasschat.weights.tensors import Floats

type Indices = NDArray[np.intp]
COLUMNS = 512


def largest(scores: Floats, count: int) -> Indices:
    """The places of the `count` largest scores, largest first, earlier places first in a tie."""
    if count <= 0:
        return np.zeros(0, np.intp)
    if 2 * count <= COLUMNS <= len(scores) // 4:
        # The count-th largest column maximum has at least `count` scores at or above it.
        peaks = scores[: len(scores) // COLUMNS * COLUMNS].reshape(-1, COLUMNS).max(0)
        places = np.flatnonzero(scores >= np.partition(peaks, -count)[-count])
    elif count < len(scores) // 2:
        places = np.flatnonzero(scores >= np.partition(scores, -count)[-count])
    else:
        places = np.arange(len(scores))
    return places[np.argsort(-scores[places], kind="stable")[:count]]


def leading(priority: Floats, probabilities: Floats, mass: float) -> tuple[Indices, NDArray[Any]]:
    """The fewest places, by falling priority, whose probability passes `mass`; and running sums."""
    count = 64
    while True:
        places = largest(priority, count)
        sums = np.cumsum(probabilities[places], dtype=np.float64)
        if sums[-1] > mass or count >= len(priority):
            enough = int(np.searchsorted(sums, mass, side="right")) + 1
            return places[:enough], sums[:enough]
        count *= 4 if count < COLUMNS // 2 else 16


class Pool:
    """Token ids in rising order, with a logit for each."""

    def __init__(self, ids: Indices, scores: Floats) -> None:
        self.ids = ids
        self.scores = scores

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def _softmax(self) -> tuple[Floats, Floats, float]:
        shifted = self.scores - self.scores.max()
        weights = np.exp(shifted)
        total = weights.sum()
        weights /= total
        return shifted, weights, float(np.log(total))

    @property
    def probabilities(self) -> Floats:
        return self._softmax[1]

    def logprobs(self, places: Indices | slice = slice(None)) -> Floats:
        shifted, _, log_total = self._softmax
        return shifted[places] - np.float32(log_total)

    @property
    def entropy(self) -> float:
        """In nats. `einsum` and not `dot`, which would wake the BLAS library's own threads."""
        shifted, probabilities, log_total = self._softmax
        return max(0.0, log_total - float(np.einsum("i,i", probabilities, shifted)))

    def keep(self, which: NDArray[Any]) -> Pool:
        """`which` is a mask, or places in any order."""
        places = which if which.dtype == bool else np.sort(which)
        return Pool(self.ids[places], self.scores[places])

    def find(self, ids: Sequence[int] | Indices) -> tuple[Indices, NDArray[np.bool_]]:
        """Where each id is, and whether it is there at all."""
        wanted = np.asarray(ids, np.intp)
        places = np.minimum(self.ids.searchsorted(wanted), len(self) - 1)
        return places, self.ids[places] == wanted

    def shifted(self, ids: Sequence[int] | Indices, amounts: NDArray[Any]) -> Pool:
        places, present = self.find(ids)
        scores = self.scores.copy()
        np.add.at(scores, places[present], amounts[present].astype(np.float32))
        return Pool(self.ids, scores)

    def probabilities_of(self, ids: Sequence[int] | Indices) -> Floats:
        places, present = self.find(ids)
        return self.probabilities[places] * present
