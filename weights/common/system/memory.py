"""Memory straight from the operating system."""

import mmap
import sys
from contextlib import suppress

# Only Linux gives huge pages to a program that has no special rights.
LARGEST_PAGE = 2 << 20 if sys.platform == "linux" else mmap.PAGESIZE


def zeroed_pages(size: int) -> mmap.mmap:
    """They belong to this process alone, and become resident once touched."""
    if sys.platform == "win32":
        return mmap.mmap(-1, size)
    return mmap.mmap(-1, size, mmap.MAP_PRIVATE)


def prefer_largest_pages(region: mmap.mmap, start: int, size: int) -> None:
    """For as many whole ones as fit. The address at `start` is a multiple of `LARGEST_PAGE`."""
    if sys.platform == "linux" and size >= LARGEST_PAGE:
        with suppress(OSError):  # a kernel can be built without them
            region.madvise(mmap.MADV_HUGEPAGE, start, size - size % LARGEST_PAGE)
