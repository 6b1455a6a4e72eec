"""Memory for the kernels."""

import mmap
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

HUGE_PAGE = 2 << 20


def allocate(size: int) -> NDArray[np.uint8]:
    """Zeroed and aligned, in huge pages where the system has them, and resident once touched."""
    region = mmap.mmap(-1, size + HUGE_PAGE, mmap.MAP_PRIVATE)
    whole = np.frombuffer(region, np.uint8)
    start = -address(whole) % HUGE_PAGE
    if size >= HUGE_PAGE:
        with suppress(AttributeError, OSError):
            region.madvise(mmap.MADV_HUGEPAGE, start, size - size % HUGE_PAGE)
    return whole[start : start + size]


def address(array: NDArray[Any]) -> int:
    return int(array.ctypes.data)
