"""Tensors that are read on demand and never mapped, so that only the engine's copy is resident."""

import math
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from glasschat.weights.data_file import DataFile as DataFile

type Floats = NDArray[np.float32]
type Ids = NDArray[np.intp]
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


class BlockRun(NamedTuple):
    """Rows that are stored in the blocks of one GGUF type."""

    kind: str
    first: int
    stop: int


class Tensor(ABC):
    """Gives any range of its rows. Most kinds are views of other tensors, and hold no values."""

    shape: tuple[int, ...]
    dtype = "F32"

    def block_runs(self) -> list[BlockRun]:
        """They cover all rows, in order. There are none unless every row is in blocks."""
        return []

    def blocks(self, start: int, stop: int) -> NDArray[np.uint8]:
        """The bytes of rows that lie in one of `block_runs`."""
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
    """Rows that lie one after another in a file."""

    def __init__(self, file: DataFile, offset: int, dtype: str, shape: Sequence[int]) -> None:
        self._file = file
        self._offset = offset
        self.dtype = dtype
        self.shape = tuple(shape)

    def rows(self, start: int, stop: int) -> NDArray[Any]:
        storage = STORAGE[self.dtype]
        row = self.shape[1:]
        offset = self._offset + start * math.prod(row) * storage.itemsize
        return self._file.read(offset, np.empty((stop - start, *row), storage))


class Transposed(Tensor):
    def __init__(self, inner: Tensor) -> None:
        self._inner = inner
        self.dtype = inner.dtype
        self.shape = inner.shape[::-1]

    def rows(self, start: int, stop: int) -> NDArray[Any]:
        return self._inner.rows(0, self.shape[1]).T[start:stop]

    def bands(self, multiple: int = 1) -> Iterator[tuple[int, NDArray[Any]]]:
        yield 0, self.rows(0, self.shape[0])  # any one row takes reading them all


class Stacked(Tensor):
    """The rows of each part in turn."""

    def __init__(self, parts: Sequence[Tensor]) -> None:
        self._parts = parts
        self.shape = (sum(part.shape[0] for part in parts), *parts[0].shape[1:])
        if len({part.dtype for part in parts}) == 1:
            self.dtype = parts[0].dtype
        self._firsts = list(accumulate((part.shape[0] for part in parts), initial=0))

    def _pieces(self, start: int, stop: int) -> Iterator[tuple[Tensor, int, int]]:
        """Each part that holds some of these rows, and which of its own they are."""
        for number in range(bisect_right(self._firsts, start) - 1, len(self._parts)):
            first = self._firsts[number]
            if first >= stop:
                return
            part = self._parts[number]
            yield part, max(start - first, 0), min(stop - first, part.shape[0])

    def rows(self, start: int, stop: int) -> NDArray[Any]:
        pieces = []
        for part, *own in self._pieces(start, stop):
            piece = part.rows(*own)
            pieces.append(piece if part.dtype == self.dtype else widen(piece))
        return _joined(pieces)

    def block_runs(self) -> list[BlockRun]:
        runs: list[BlockRun] = []
        for part, offset in zip(self._parts, self._firsts, strict=False):
            if not (own := part.block_runs()):
                return []
            for kind, first, stop in own:
                continues = runs and runs[-1].kind == kind
                start = runs.pop().first if continues else offset + first
                runs.append(BlockRun(kind, start, offset + stop))
        return runs

    def blocks(self, start: int, stop: int) -> NDArray[np.uint8]:
        return _joined([part.blocks(*own) for part, *own in self._pieces(start, stop)])


def _joined(pieces: Sequence[NDArray[Any]]) -> NDArray[Any]:
    return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)


class Reordered(Tensor):
    """Row `i` is row `order[i]` of the tensor within."""

    def __init__(self, inner: Tensor, order: NDArray[np.integer[Any]]) -> None:
        self._inner = inner
        self._order = order
        self.shape = inner.shape
        self.dtype = inner.dtype

    def _pick(
        self, read: Callable[[int, int], NDArray[Any]], start: int, stop: int
    ) -> NDArray[Any]:
        wanted = self._order[start:stop]
        first = int(wanted.min())
        rows: NDArray[Any] = read(first, int(wanted.max()) + 1)[wanted - first]
        return rows

    def rows(self, start: int, stop: int) -> NDArray[Any]:
        return self._pick(self._inner.rows, start, stop)

    def block_runs(self) -> list[BlockRun]:
        runs = self._inner.block_runs()
        for _, first, stop in runs:
            wanted = self._order[first:stop]
            if wanted.min() < first or wanted.max() >= stop:
                return []
        return runs

    def blocks(self, start: int, stop: int) -> NDArray[np.uint8]:
        return self._pick(self._inner.blocks, start, stop)


class Sliced(Tensor):
    """`count` rows of the tensor within, from `first` on."""

    def __init__(self, inner: Tensor, first: int, count: int) -> None:
        self._inner = inner
        self._first = first
        self.dtype = inner.dtype
        self.shape = (count, *inner.shape[1:])

    def rows(self, start: int, stop: int) -> NDArray[Any]:
        return self._inner.rows(self._first + start, self._first + stop)

    def block_runs(self) -> list[BlockRun]:
        runs = (
            BlockRun(kind, max(first - self._first, 0), min(stop - self._first, self.shape[0]))
            for kind, first, stop in self._inner.block_runs()
        )
        return [run for run in runs if run.first < run.stop]

    def blocks(self, start: int, stop: int) -> NDArray[np.uint8]:
        return self._inner.blocks(self._first + start, self._first + stop)


class InMemory(Tensor):
    def __init__(self, values: Floats) -> None:
        self._values = values
        self.shape = values.shape

    def rows(self, start: int, stop: int) -> NDArray[Any]:
        return self._values[start:stop].copy()
