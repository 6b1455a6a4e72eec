"""A program that links and runs kernels where the only free addresses are single, distant pages.

A process gets there by mapping weights beside what it has freed.
"""

import ctypes
import mmap

import numpy as np

from glasschat.engine.backends.cpu.jit.isa import choose_isa
from glasschat.engine.backends.cpu.kernels.rows import Clamp
from glasschat.engine.backends.cpu.runtime.direct import run_kernel

GAP = 5 << 30  # an offset reaches 2 GB on x86-64, and 4 GB on Arm
HOLES = 12
NO_ACCESS = 0

library = ctypes.CDLL(None)
library.mmap.restype = ctypes.c_size_t
library.mmap.argtypes = [ctypes.c_size_t] * 2 + [ctypes.c_int] * 3 + [ctypes.c_long]
library.munmap.argtypes = [ctypes.c_size_t] * 2


def reserve(size):
    """Addresses, with no memory behind them."""
    address = library.mmap(0, size, NO_ACCESS, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0)
    assert address != ctypes.c_size_t(-1).value
    return address


def crowd():
    start = reserve(HOLES * GAP)
    grows_down = reserve(GAP) < start
    # Linux hands out free addresses in order, so this fills every older hole.
    for size in (1 << 24, 1 << 18, mmap.PAGESIZE):
        while (reserve(size) < start) != grows_down:
            pass
    holes = range(start, start + HOLES * GAP, GAP)
    for hole in holes:
        library.munmap(hole, mmap.PAGESIZE)
    assert reserve(mmap.PAGESIZE) in holes


def clamp(limit):
    """The limit is one of the kernel's constants."""
    x = np.arange(16, dtype=np.float32)
    result = np.zeros_like(x)
    run_kernel(Clamp(16, -limit, limit), choose_isa(), 1, result=result, x=x)
    assert np.array_equal(result, np.minimum(x, limit))


clamp(1.1)
crowd()
for number in range(2, 5):
    clamp(number + 0.1)
