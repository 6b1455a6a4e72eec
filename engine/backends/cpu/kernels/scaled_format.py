"""How converted weights lie in memory: codes, a factor for every 32 of them, and a scale a row.

A weight is scale · factor · (code - zero). A block is a vector of factors, with four bits for each
of its eight steps, and then those steps' codes. The rows' scales follow the last block.

AVX2 multiplies bytes nearly twice as fast if their sums stay in 16 bits, where a step gives each
row two sums of 16 products. No such sum exceeds the length of its weights times that of its inputs
(Cauchy–Schwarz), so rounding keeps each within a limit, and no input can make one overflow.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from glasschat.engine.backends.cpu.jit.isa import Isa
from glasschat.engine.backends.cpu.jit.language import (
    I8,
    I16,
    I32,
    LANES,
    VECTOR_BYTES,
    Pointer,
    Value,
    splat,
)
from glasschat.engine.backends.cpu.kernels.formats import GROUP, IntegerFormat

BLOCK_STEPS = 8
FACTOR_BITS = 4
FACTORS = range(8, 8 + (1 << FACTOR_BITS))
LARGEST_SUM = (1 << 15) - 1
LONGEST_WEIGHTS = 150  # only 7-bit codes can be longer, and few are
ROUNDING_SLACK = 2.1  # rounding adds at most 2 to the length of 16 numbers
BLOCK_COLUMNS = BLOCK_STEPS * GROUP
INPUT_WORDS = 1 + GROUP // 4  # what takes the zero off a step's products, and then its bytes


def block_count(steps: int) -> int:
    return -(-steps // BLOCK_STEPS)


def rotation_sizes(columns: int) -> list[int]:
    """The runs of columns that are mixed before rounding: whole blocks, then powers of two."""
    whole, rest = divmod(columns, BLOCK_COLUMNS)
    powers = (1 << bit for bit in reversed(range(rest.bit_length())))
    return [BLOCK_COLUMNS] * whole + [power for power in powers if rest & power]


class SevenBits(IntegerFormat):
    """Gathering seven top bits takes 20 operations, and averaging the whole planes takes 8.

    In that average a plane's top bit counts as its own power of two, so they can be set to make up
    any difference between the other bits' average and the eighth code.
    """

    def pack(self, vectors: Sequence[Value], step: Pointer) -> None:
        *planes, last = vectors
        missing = (last.bits_as(I8) - _running_average(planes).bits_as(I8)).bits_as(I32)
        super().pack([*planes, missing], step)

    def unpack(self, isa: Isa, step: Pointer) -> Iterator[Value]:
        planes = [step.of(I32).load(plane * LANES) for plane in range(self.bits)]
        for vector in (*planes, _running_average(planes)):
            yield vector & 0x7F7F7F7F


def _running_average(planes: Sequence[Value]) -> Value:
    """Byte by byte, rounding up. LLVM makes one instruction of each step."""
    average = splat(I32, 0).bits_as(I8)
    for plane in planes:
        a, b = (vector.convert("zext", I16) for vector in (average, plane.bits_as(I8)))
        average = ((a + b + 1) >> 1).convert("trunc", I8)
    return average.bits_as(I32)


@dataclass(frozen=True)
class ScaledFormat:
    bits: int  # from 4 to 7
    columns = GROUP

    @property
    def codes(self) -> IntegerFormat:
        return SevenBits(7) if self.bits == 7 else IntegerFormat(self.bits)

    @property
    def zero(self) -> int:
        return 1 << self.bits - 1

    @property
    def longest_weights(self) -> int:
        """The limit for the 16 codes of a sum, less the zero."""
        return min(4 * self.zero, LONGEST_WEIGHTS)

    @property
    def longest_inputs(self) -> int:
        return LARGEST_SUM // self.longest_weights

    def scales_start(self, steps: int) -> int:
        return steps * self.codes.step_bytes + block_count(steps) * VECTOR_BYTES

    def step_start(self, step: Value) -> Value:
        return step * self.codes.step_bytes + (step // BLOCK_STEPS + 1) * VECTOR_BYTES

    def factors_place(self, strip: Pointer, step: Value) -> tuple[Pointer, Value]:
        """The vector that holds a step's factors, and their lowest bit in each lane."""
        block_bytes = self.scales_start(BLOCK_STEPS)
        shift = (step % BLOCK_STEPS * FACTOR_BITS).convert("trunc", I32)
        return (strip + step // BLOCK_STEPS * block_bytes).of(I32), shift

    def factors(self, strip: Pointer, step: Value) -> Value:
        place, shift = self.factors_place(strip, step)
        return (place.load() >> shift & len(FACTORS) - 1) + FACTORS.start
