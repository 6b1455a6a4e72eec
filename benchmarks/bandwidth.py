"""How fast this machine's threads can read memory, or multiply, when they do nothing else."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from statistics import median

from llvmlite import binding, ir

from glasschat.engine.backends.cpu.jit import compiler
from glasschat.engine.backends.cpu.jit.isa import Isa, choose_isa
from glasschat.engine.backends.cpu.jit.language import (
    I32,
    LANES,
    VOID,
    Variable,
    builder,
    loop,
    splat,
)
from glasschat.engine.backends.cpu.kernels.kernel import Kernel, Work
from glasschat.engine.backends.cpu.runtime.memory import address, allocate

DOT_INSTRUCTIONS = {
    "avx512-vnni": "vpdpbusd %zmm14, %zmm15, %zmm#",
    "avx-vnni": "$(vex$) vpdpbusd %ymm14, %ymm15, %ymm#",
    "avx2": "vpmaddubsw %ymm14, %ymm15, %ymm#",
}
DOTS_AT_ONCE = 12
DOT_ROUNDS = 50_000_000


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


@dataclass(frozen=True)
class Dots(Kernel):
    """The instruction that multiplies bytes, and nothing to load, add up or store."""

    instruction: str

    def emit(self, isa: Isa, work: Work) -> None:
        lines = (self.instruction.replace("#", str(n)) for n in range(DOTS_AT_ONCE))
        for _ in loop(work.tokens):
            builder().asm(ir.FunctionType(VOID, []), "\n".join(lines), "", [], side_effect=True)


def dot_peak(threads: int) -> float | None:
    """Products of bytes a second."""
    isa = choose_isa()
    if isa.name not in DOT_INSTRUCTIONS:
        return None
    binding.initialize_native_asmparser()
    (code,) = compiler.link([Dots(DOT_INSTRUCTIONS[isa.name])], isa).values()
    started = time.perf_counter()
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(lambda _: compiler.Entry(code)(0, 0, 0, DOT_ROUNDS), range(threads)))
    products = threads * DOT_ROUNDS * DOTS_AT_ONCE * 4 * isa.register_lanes
    return products / (time.perf_counter() - started)
