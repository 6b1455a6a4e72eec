"""Working through weights a band of rows at a time, on several threads and in bounded memory."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future
from typing import Any

from numpy.typing import NDArray

from glasschat.engine.backends.cpu.jit.language import LANES
from glasschat.weights.tensors import Tensor

BANDS_IN_MEMORY = 64
type Band = tuple[int, NDArray[Any]]  # the first row's number, and the rows
type Job[T] = tuple[Tensor, Callable[[Band], T]]


class BandWorkers:
    """`advance` is told how many weights each band had, and may raise to stop the work."""

    def __init__(self, pool: Executor, advance: Callable[[int], None]) -> None:
        self._pool = pool
        self._advance = advance

    def run[T](self, jobs: Sequence[Job[T]]) -> list[list[T]]:
        """For each job, its function's results for the bands of its tensor.

        All jobs share one queue: an expert has too few bands to keep the threads busy.
        """
        results: list[list[T]] = [[] for _ in jobs]
        pending: deque[tuple[int, int, Future[T]]] = deque()

        def finish_oldest() -> None:
            number, size, future = pending.popleft()
            results[number].append(future.result())
            self._advance(size)

        for submitted in self._submit(jobs):
            pending.append(submitted)
            if len(pending) == BANDS_IN_MEMORY:
                finish_oldest()
        while pending:
            finish_oldest()
        return results

    def _submit[T](self, jobs: Sequence[Job[T]]) -> Iterator[tuple[int, int, Future[T]]]:
        for number, (tensor, function) in enumerate(jobs):
            for band in tensor.bands(4 * LANES):
                yield number, band[1].size, self._pool.submit(function, band)
