"""Memory for the kernels."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from glasschat.weights.common.system.memory import LARGEST_PAGE, prefer_largest_pages, zeroed_pages


def allocate(size: int) -> NDArray[np.uint8]:
    """Zeroed and aligned, in huge pages where the system has them, and resident once touched."""
    region = zeroed_pages(size + LARGEST_PAGE)
    whole = np.frombuffer(region, np.uint8)
    start = -address(whole) % LARGEST_PAGE
    prefer_largest_pages(region, start, size)
    return whole[start : start + size]


def address(array: NDArray[Any]) -> int:
    return int(array.ctypes.data)
