"""How weights that arrive quantised lie in memory: their own codes and scales, in strips.

A step is 32 columns of a strip: the planes of its codes, and then what scales them.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from glasschat.engine.backends.cpu.jit.isa import Isa
from glasschat.engine.backends.cpu.jit.language import (
    F32,
    I8,
    I16,
    I32,
    LANES,
    VECTOR_BYTES,
    Pointer,
    Value,
)
from glasschat.engine.backends.cpu.kernels.formats import GROUP, IntegerFormat

HALVES_BYTES = 2 * LANES  # a float16 for each row


class Factors(NamedTuple):
    """Small integers, by which each group multiplies the scale and the offset of its block."""

    bits: int
    zero: int = 0
    group: int = GROUP


@dataclass(frozen=True)
class BlockFormat:
    """A weight is scale · (level - zero), or scale · level + offset.

    A code is its own level, or picks from `levels`.

    With `factors`, a block is eight steps. Its scale and offset come before them, each step ends
    in its factors, and the offset is subtracted. Otherwise each step ends in a scale and an offset.
    """

    bits: int
    zero: int = 0
    has_offset: bool = False
    factors: Factors | None = None
    levels: tuple[int, ...] = ()
    power_scale: bool = False  # the scale is 2^(byte - 128), and not a float16
    columns = GROUP
    words = GROUP // 4

    @property
    def codes(self) -> IntegerFormat:
        return IntegerFormat(self.bits)

    @property
    def level_bits(self) -> int:
        return max(self.levels).bit_length() if self.levels else self.bits

    @property
    def groups(self) -> int:
        """In a step."""
        return GROUP // self.factors.group if self.factors else 1

    @property
    def block_steps(self) -> int:
        return 8 if self.factors else 1

    @property
    def scale_bytes(self) -> int:
        return LANES if self.power_scale else HALVES_BYTES * (1 + self.has_offset)

    @property
    def header_bytes(self) -> int:
        return self.scale_bytes if self.factors else 0

    @property
    def factor_bytes(self) -> int:
        """Of a group. Two factors of 4 bits share a byte, the scale's in its low half."""
        if not self.factors:
            return 0
        return LANES * (2 if self.has_offset and self.factors.bits > 4 else 1)

    @property
    def step_bytes(self) -> int:
        return self.codes.step_bytes + (self.groups * self.factor_bytes or self.scale_bytes)

    @property
    def block_bytes(self) -> int:
        return self.header_bytes + self.block_steps * self.step_bytes

    def step_start(self, step: Value) -> Value:
        return step * self.step_bytes + (step // self.block_steps + 1) * self.header_bytes

    def block_start(self, step: Value) -> Value:
        return step // self.block_steps * self.block_bytes

    @property
    def lines(self) -> range:
        """Offsets that, taken from every step, leave out no cache line."""
        return range(0, self.step_bytes + self.header_bytes, VECTOR_BYTES)

    def unpack(self, isa: Isa, step: Pointer) -> Iterator[Value]:
        for codes in self.codes.unpack(isa, step):
            yield isa.look_up(self.levels, codes) if self.levels else codes

    def scale_and_offset(
        self, isa: Isa, block: Pointer, step: Pointer, group: int
    ) -> tuple[Value, Value | None]:
        tail = step + self.codes.step_bytes
        if self.power_scale:
            return (_widen_bytes(tail) << 23).bits_as(F32) * 0.5, None
        halves = (block if self.factors else tail).of(I16)
        scale = isa.widen_half(halves.load())
        offset = isa.widen_half(halves.load(LANES)) if self.has_offset else None
        if not self.factors:
            return scale, offset
        own = tail + group * self.factor_bytes
        factor = _widen_bytes(own)
        if offset is not None:
            shared = self.factor_bytes == LANES
            offset *= (factor >> 4 if shared else _widen_bytes(own + LANES)).convert("sitofp", F32)
            factor = factor & 15 if shared else factor
        return scale * (factor - self.factors.zero).convert("sitofp", F32), offset


def _widen_bytes(start: Pointer) -> Value:
    return start.of(I8).load().convert("zext", I32)
