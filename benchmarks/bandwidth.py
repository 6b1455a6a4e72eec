"""How fast this machine's threads can read memory when they do nothing else."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from statistics import median

from glasschat.engine.backends.cpu.jit import compiler
from glasschat.engine.backends.cpu.jit.isa import Isa, choose_isa
from glasschat.engine.backends.cpu.jit.language import I32, LANES, Variable, loop, splat
from glasschat.engine.backends.cpu.kernels.kernel import Kernel, Work
from glasschat.engine.backends.cpu.runtime.memory import address, allocate


@dataclass(frozen=True)
class Read(Kernel):
    """Reads `tokens` words at the operands' address, `unit` times, as several streams."""

    streams: int
    ahead: int

    def emit(self, isa: Isa, work: Work) -> None:
        words, length, seen = (
            work.operands.of(I32),
            work.tokens // self.streams,
            Variable(splat(I32, 0)),
        )
        for _ in loop(work.unit):
            for at in loop(length, step=LANES):
                for stream in range(self.streams):
                    if self.ahead:
                        (words + length * stream + at + self.ahead // 4).prefetch()
                    seen.value += words.load(length * stream + at)
        words.store(0, seen.value)


def read_bandwidth(size: int, threads: int) -> float:
    """Bytes a second over a buffer of that size, by the best of several ways of reading it."""
    share, repeats = size // threads // 4096 * 4096, max(1, 2 * 10**9 // size)
    buffers = [allocate(share) for _ in range(threads)]
    for buffer in buffers:
        buffer.fill(1)
    kernels = [Read(1, 0), Read(1, 6144), Read(2, 3072), Read(4, 0)]

    def speed(code: int) -> float:
        started = time.perf_counter()
        list(pool.map(lambda b: compiler.Entry(code)(0, address(b), repeats, share // 4), buffers))
        return share * threads * repeats / (time.perf_counter() - started)

    with ThreadPoolExecutor(threads) as pool:
        return max(
            median(speed(code) for _ in range(3))
            for code in compiler.link(kernels, choose_isa()).values()
        )
