"""Running one kernel by itself, on the calling thread."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from glasschat.engine.backends.cpu.jit.compiler import Entry, link
from glasschat.engine.backends.cpu.jit.isa import Isa
from glasschat.engine.backends.cpu.kernels.kernel import Kernel
from glasschat.engine.backends.cpu.runtime.memory import address


@cache
def compiled(kernel: Kernel, isa: Isa) -> Callable[[int, int, int, int], None]:
    return Entry(link([kernel], isa)[kernel])


def run_kernel(kernel: Kernel, isa: Isa, tokens: int, **operands: NDArray[Any] | int) -> None:
    """Its first unit. Arrays must be contiguous."""
    given = (operands[name] for name in kernel.operands)
    table = np.array([(o if isinstance(o, int) else address(o), 0) for o in given], np.int64)
    compiled(kernel, isa)(0, address(table), 0, tokens)
