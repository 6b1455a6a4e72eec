"""Tensors that are read on demand and never mapped, so that only the engine's copy is resident."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from glasschat.weights.data_file import DataFile as DataFile

type Floats = NDArray[np.float32]
# NumPy has no bfloat16, so those values travel as their bits.
STORAGE: dict[str, np.dtype[Any]] = {
    "F32": np.dtype("<f4"),
    "F16": np.dtype("<f2"),
    "BF16": np.dtype("<u2"),
}
BAND_VALUES = 1 << 18


def widen(stored: NDArray[Any]) -> Floats:
    if stored.dtype == STORAGE["BF16"]:
        return np.asarray(np.left_shift(stored, 16, dtype=np.uint32)).view(np.float32)
    return stored.astype(np.float32, copy=False)


class Tensor(ABC):
    shape: tuple[int, ...]
    dtype = "F32"
    code_bits = 0  # set where weights are exactly scale·code + offset, in groups of 32 columns

    def codes(self) -> Tensor:
        """Given `code_bits`: rows of the codes, then the groups' scales, then their offsets."""
        raise NotImplementedError

    @abstractmethod
    def rows(self, start: int, stop: int) -> NDArray[Any]:
        """In the storage type of `dtype`."""

    def floats(self, start: int = 0, stop: int | None = None) -> Floats:
        return widen(self.rows(start, self.shape[0] if stop is None else stop))

    def take(self, indices: Sequence[int]) -> Floats:
        return widen(np.concatenate([self.rows(index, index + 1) for index in indices]))

    def bands(self, multiple: int = 1) -> Iterator[tuple[int, NDArray[Any]]]:
        """All rows as (first row, rows), a cache's worth at a time."""
        height = max(1, BAND_VALUES // (self.shape[1] * multiple)) * multiple
        for first in range(0, self.shape[0], height):
            yield first, self.rows(first, min(first + height, self.shape[0]))


class Stored(Tensor):
    def __init__(self, file: DataFile, offset: int, dtype: str, shape: Sequence[int]) -> None:
        self._file, self._offset, self.dtype, self.shape = file, offset, dtype, tuple(shape)

    def rows(self, start: int, stop: int) -> NDArray[Any]:
        storage, row = STORAGE[self.dtype], self.shape[1:]
        offset = self._offset + start * math.prod(row) * storage.itemsize
        return self._file.read(offset, np.empty((stop - start, *row), storage))


class Transposed(Tensor):
    def __init__(self, inner: Tensor) -> None:
        self._inner, self.dtype, self.shape = inner, inner.dtype, inner.shape[::-1]

    def rows(self, start: int, stop: int) -> NDArray[Any]:
        return self._inner.rows(0, self.shape[1]).T[start:stop]

    def bands(self, multiple: int = 1) -> Iterator[tuple[int, NDArray[Any]]]:
        yield 0, self.rows(0, self.shape[0])  # any one row takes reading them all


class Stacked(Tensor):
    def __init__(self, parts: Sequence[Tensor]) -> None:
        self._parts = parts
        self.shape = (sum(part.shape[0] for part in parts), *parts[0].shape[1:])
        if len({part.dtype for part in parts}) == 1:
            self.dtype = parts[0].dtype
        if all(part.code_bits for part in parts):
            self.code_bits = max(part.code_bits for part in parts)

    def codes(self) -> Tensor:
        return Stacked([part.codes() for part in self._parts])

    def rows(self, start: int, stop: int) -> NDArray[Any]:
        pieces = []
        for part in self._parts:
            if start < part.shape[0] and stop > 0:
                piece = part.rows(max(start, 0), min(stop, part.shape[0]))
                pieces.append(piece if part.dtype == self.dtype else widen(piece))
            start, stop = start - part.shape[0], stop - part.shape[0]
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)


class Reordered(Tensor):
    """Row `i` is row `order[i]` of the tensor within."""

    def __init__(self, inner: Tensor, order: NDArray[np.integer[Any]]) -> None:
        self._inner, self._order = inner, order
        self.shape, self.dtype, self.code_bits = inner.shape, inner.dtype, inner.code_bits

    def codes(self) -> Tensor:
        return Reordered(self._inner.codes(), self._order)

    def rows(self, start: int, stop: int) -> NDArray[Any]:
        wanted = self._order[start:stop]
        first = int(wanted.min())
        rows: NDArray[Any] = self._inner.rows(first, int(wanted.max()) + 1)[wanted - first]
        return rows


class Sliced(Tensor):
    """`count` rows of the tensor within, from `first` on."""

    def __init__(self, inner: Tensor, first: int, count: int) -> None:
        self._inner = inner
        self._first = first
        self.dtype = inner.dtype
        self.shape = (count, *inner.shape[1:])

    def rows(self, start: int, stop: int) -> NDArray[Any]:
        return self._inner.rows(self._first + start, self._first + stop)


class InMemory(Tensor):
    def __init__(self, values: Floats) -> None:
        self._values = values
        self.shape = values.shape

    def rows(self, start: int, stop: int) -> NDArray[Any]:
        return self._values[start:stop].copy()
