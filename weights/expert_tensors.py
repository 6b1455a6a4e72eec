"""Tensors that are stored with one more dimension than ours."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from glasschat.weights.tensors import Tensor


class Flattened(Tensor):
    """[expert, row, …] as [expert × row, …]. Only the experts that are asked for are read."""

    def __init__(self, inner: Tensor, *, transposed: bool = False) -> None:
        self._inner = inner
        self._transposed = transposed  # each expert has a column for each output
        count, *each = inner.shape
        self._height, *row = each[::-1] if transposed else each
        self.shape = (count * self._height, *row)
        self.dtype = inner.dtype
        # What is left of the last read, and its first row: the next band will want it.
        self._left_over: tuple[int, NDArray[Any]] | None = None

    def rows(self, start: int, stop: int) -> NDArray[Any]:
        first, held = self._holding(start, stop)
        end = first + len(held)
        self._left_over = (first, held) if stop < end else None
        rows = held[start - first : stop - first]
        return rows.copy() if stop <= end else np.concatenate([rows, self.rows(end, stop)])

    def _holding(self, start: int, stop: int) -> tuple[int, NDArray[Any]]:
        """Rows of whole experts, among them row `start`, and the number of the first."""
        left_over = self._left_over
        if left_over and 0 <= start - left_over[0] < len(left_over[1]):
            return left_over
        first = start // self._height
        experts = self._inner.rows(first, -(-stop // self._height))
        if self._transposed:
            experts = experts.swapaxes(1, 2)
        return first * self._height, experts.reshape(-1, *self.shape[1:])
