"""A program that links and runs kernels where the only free addresses are single, distant pages.

A process gets there by mapping weights beside what it has freed.
"""

import ctypes
import mmap
from dataclasses import dataclass

import numpy as np

from glasschat.engine.backends.cpu.jit.isa import choose_isa
from glasschat.engine.backends.cpu.jit.language import F32, LANES, constants
from glasschat.engine.backends.cpu.kernels.kernel import Kernel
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


@dataclass(frozen=True)
class Powers(Kernel):
    """Its lanes all differ, so on any CPU they are loaded from among the constants."""

    base: float
    operands = ("result",)

    def emit(self, isa, work):
        work.array("result").store(0, constants(F32, self.base ** np.arange(LANES)))


def check(base):
    result = np.zeros(LANES, np.float32)
    run_kernel(Powers(base), choose_isa(), 1, result=result)
    assert np.allclose(result, base ** np.arange(LANES))


check(1.1)
crowd()
for base in (1.2, 1.3, 1.4):
    check(base)
