"""How weights lie in memory, and how the tile reads them.

A strip is 16 rows of a matrix, one to a lane. A step is the next few columns of a strip. Each
format has `pack`, which lays steps out, beside `unpack`, which reads one in a kernel.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from glasschat.engine.backends.cpu.jit.isa import Isa
from glasschat.engine.backends.cpu.jit.language import (
    F32,
    I16,
    I32,
    LANES,
    VECTOR_BYTES,
    Pointer,
    Value,
    splat,
)

GROUP = 32  # columns in a step of integer weights


@dataclass(frozen=True)
class FloatFormat:
    """Weights exactly as stored: F32, F16 or BF16."""

    dtype: str

    @property
    def columns(self) -> int:
        return 1 if self.dtype == "F32" else 2

    words = columns
    step_bytes = VECTOR_BYTES
    element = F32  # of its inputs' words, and of its sums

    def accumulate(self, isa: Isa, total: Value, weights: Value, inputs: Value) -> Value:
        return isa.multiply_add(total, weights, inputs)

    def pack(self, rows: NDArray[Any]) -> NDArray[Any]:
        """→ [strip, vector, row], as a view to be copied into place."""
        words = np.ascontiguousarray(rows).view(np.uint16 if self.dtype == "F16" else np.uint32)
        return words.reshape(len(rows) // LANES, LANES, -1).transpose(0, 2, 1)

    def unpack(self, isa: Isa, step: Pointer) -> Iterator[Value]:
        if self.dtype == "BF16":
            # Two bfloat16 share a lane: a shift or a mask makes either a float32.
            pair = step.of(I32).load()
            yield (pair << 16).bits_as(F32)
            yield (pair & 0xFFFF0000).bits_as(F32)
        elif self.dtype == "F16":
            yield from (isa.widen_half(step.of(I16).load(at)) for at in (0, LANES))
        else:
            yield step.of(F32).load()


@dataclass(frozen=True)
class ShortFormat:
    """16-bit integers, two columns to a lane. x86 multiplies twice as many at once as floats."""

    columns = 2
    words = 1
    step_bytes = VECTOR_BYTES
    element = I32

    def accumulate(self, isa: Isa, total: Value, weights: Value, inputs: Value) -> Value:
        return total + isa.short_dot(weights, inputs)

    def unpack(self, isa: Isa, step: Pointer) -> Iterator[Value]:
        yield step.of(I32).load()


@dataclass(frozen=True)
class IntegerFormat:
    """Unsigned codes of 4 to 8 bits. A lane holds the codes of four columns, a byte each.

    A step's eight vectors of codes take `bits` vectors of memory, called planes. Every plane
    holds one vector in its low bits, and the other vectors are spread over the bits left free.
    """

    bits: int
    columns = GROUP
    words = GROUP // 4  # 32-bit words of input to a step

    @property
    def step_bytes(self) -> int:
        return self.bits * VECTOR_BYTES

    def pieces(self) -> Iterator[list[tuple[int, int, int, int]]]:
        """For each vector of codes, its pieces: (plane, bit in plane, bit in code, length)."""
        spread: list[tuple[int, int, int, int]] = []
        filled = 0
        for plane in range(self.bits):
            yield [(plane, 0, 0, self.bits)]
            free = self.bits
            while free < 8:
                length = min(8 - free, self.bits - filled)
                spread.append((plane, free, filled, length))
                free += length
                filled += length
                if filled == self.bits:
                    yield spread
                    spread = []
                    filled = 0

    def pack(self, vectors: Sequence[Value], step: Pointer) -> None:
        planes = [splat(I32, 0)] * self.bits
        for vector, pieces in zip(vectors, self.pieces(), strict=True):
            for plane, at, source, length in pieces:
                planes[plane] |= (vector >> source & _byte_mask(length)) << at
        for number, vector in enumerate(planes):
            step.of(I32).store(number * LANES, vector)

    def unpack(self, isa: Isa, step: Pointer) -> Iterator[Value]:
        for pieces in self.pieces():
            parts = [
                step.of(I32).load(plane * LANES) >> (at - target) & _byte_mask(length) << target
                for plane, at, target, length in pieces
            ]
            codes = parts[0]
            for part in parts[1:]:
                codes |= part
            yield codes


def step_values(row: Pointer, step: Value) -> list[Value]:
    """The inputs that meet a step of integer weights."""
    return [row.load(step * GROUP + at) for at in range(0, GROUP, LANES)]


def _byte_mask(length: int) -> int:
    return ((1 << length) - 1) * 0x01010101
