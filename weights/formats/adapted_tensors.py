"""A base model's tensors with an adapter's changes, computed as their rows are read."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from glasschat.weights.tensors import Floats, Tensor


class PlusProduct(Tensor):
    """LoRA: the base plus `up` [row, rank] times `down` [rank, column]."""

    def __init__(self, base: Tensor, up: Floats, down: Floats) -> None:
        self._base = base
        self._up = up
        self._down = down
        self.shape = base.shape

    def rows(self, start: int, stop: int) -> NDArray[Any]:
        rows: NDArray[Any] = self._base.floats(start, stop) + self._up[start:stop] @ self._down
        return rows


class Rescaled(Tensor):
    """DoRA: each row keeps its direction, and takes a length that was trained."""

    def __init__(self, base: Tensor, lengths: Floats) -> None:
        self._base = base
        self._lengths = lengths
        self.shape = base.shape

    def rows(self, start: int, stop: int) -> NDArray[Any]:
        rows = self._base.floats(start, stop)
        factors = self._lengths[start:stop] / np.linalg.norm(rows, axis=1)
        return np.asarray(rows * factors[:, None])


class Residual(Tensor):
    """What is left of the base once PiSSA or OLoRA has taken its first values out of it."""

    def __init__(self, base: Tensor, method: str, rank: int, scale: float) -> None:
        self._base = base
        self._method = method
        self._rank = rank
        self._scale = scale
        self.shape = base.shape

    def rows(self, start: int, stop: int) -> NDArray[Any]:
        return self._remainder.rows(start, stop)

    @cached_property
    def _remainder(self) -> Tensor:
        weights = self._base.floats()
        if self._method == "olora":
            basis = np.linalg.qr(weights[:, : self._rank]).Q  # [row, rank]
            return PlusProduct(self._base, -self._scale * basis, basis.T @ weights)
        # The leading singular vectors, from the smaller Gram matrix: far quicker than an SVD.
        if len(weights) <= weights.shape[1]:
            left = _leading_eigenvectors(weights, self._rank)
            return PlusProduct(self._base, -left, left.T @ weights)
        right = _leading_eigenvectors(weights.T, self._rank)
        return PlusProduct(self._base, -weights @ right, right.T)


def _leading_eigenvectors(rows: Floats, count: int) -> Floats:
    precise = rows.astype(np.float64)
    return np.linalg.eigh(precise @ precise.T).eigenvectors[:, -count:].astype(np.float32)


class WithRows(Tensor):
    """The base with some rows replaced, or added at its end."""

    def __init__(self, base: Tensor, indices: Sequence[int], values: Floats) -> None:
        self._base = base
        self._indices = np.array(indices, np.int64)
        self._values = values
        self.shape = (max([base.shape[0], *(index + 1 for index in indices)]), base.shape[1])

    def rows(self, start: int, stop: int) -> NDArray[Any]:
        rows = np.zeros((stop - start, self.shape[1]), np.float32)
        base_stop = min(stop, self._base.shape[0])
        if start < base_stop:
            rows[: base_stop - start] = self._base.floats(start, base_stop)
        within = (start <= self._indices) & (self._indices < stop)
        rows[self._indices[within] - start] = self._values[within]
        return rows
