"""GGUF's common types as data: where in a block each bit lies, and the format that it goes to."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from glasschat.engine.backends.cpu.kernels.block_formats import BlockFormat, Factors


class Bits(NamedTuple):
    """Numbers of `length` bits from byte `start` on.

    They fill the lowest bits of `run` bytes, then the next bits of the same bytes, and so on.
    """

    start: int
    length: int
    run: int = 1

    def positions(self, number: int) -> Sequence[int]:
        layer, byte = divmod(number, self.run)
        runs, layer = divmod(layer, 8 // self.length)
        first = 8 * (self.start + runs * self.run + byte) + layer * self.length
        return range(first, first + self.length)


class SixBits(NamedTuple):
    """Eight numbers. Four have a byte each. The others have a nibble and those bytes' top bits."""

    start: int
    nibbles: Bits
    first_nibble: int

    def positions(self, number: int) -> Sequence[int]:
        byte = Bits(self.start, 8).positions(number % 4)
        if number < 4:
            return byte[:6]
        return [*self.nibbles.positions(self.first_nibble + number % 4), *byte[6:]]


type Field = tuple[Bits | SixBits, ...]  # the parts of each number, lowest first


@dataclass(frozen=True)
class BlockType:
    format: BlockFormat
    size: int  # in bytes
    codes: Field
    scale_start: int = 0  # the offset follows the scale
    factors: Field = ()
    offset_factors: Field = ()
    signed_codes: bool = False
    signed_factors: bool = False


def _from_zero(levels: Sequence[int], zero: int) -> tuple[int, ...]:
    return tuple(level + zero for level in levels)


_CURVED = _from_zero(
    (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113), 128
)
_FP4_DOUBLED = _from_zero((0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12), 12)
_K_FACTORS = (SixBits(4, Bits(12, 4, 4), 0),)
_K_OFFSET_FACTORS = (SixBits(8, Bits(12, 4, 4), 4),)

BLOCK_TYPES = {
    "Q4_0": BlockType(BlockFormat(4, zero=8), 18, (Bits(2, 4, 16),)),
    "Q4_1": BlockType(BlockFormat(4, has_offset=True), 20, (Bits(4, 4, 16),)),
    "Q5_0": BlockType(BlockFormat(5, zero=16), 22, (Bits(6, 4, 16), Bits(2, 1))),
    "Q5_1": BlockType(BlockFormat(5, has_offset=True), 24, (Bits(8, 4, 16), Bits(4, 1))),
    "Q8_0": BlockType(BlockFormat(8, zero=128), 34, (Bits(2, 8),), signed_codes=True),
    "IQ4_NL": BlockType(BlockFormat(4, zero=128, levels=_CURVED), 18, (Bits(2, 4, 16),)),
    "MXFP4": BlockType(
        BlockFormat(4, zero=12, levels=_FP4_DOUBLED, power_scale=True), 17, (Bits(1, 4, 16),)
    ),
    "Q2_K": BlockType(
        BlockFormat(2, has_offset=True, factors=Factors(4, group=16)),
        size=84,
        codes=(Bits(16, 2, 32),),
        scale_start=80,
        factors=(Bits(0, 8),),
    ),
    "Q3_K": BlockType(
        BlockFormat(3, zero=4, factors=Factors(6, zero=32, group=16)),
        size=110,
        codes=(Bits(32, 2, 32), Bits(0, 1, 32)),
        scale_start=108,
        factors=(Bits(96, 4, 8), Bits(104, 2, 4)),
    ),
    "Q4_K": BlockType(
        BlockFormat(4, has_offset=True, factors=Factors(6)),
        size=144,
        codes=(Bits(16, 4, 32),),
        factors=_K_FACTORS,
        offset_factors=_K_OFFSET_FACTORS,
    ),
    "Q5_K": BlockType(
        BlockFormat(5, has_offset=True, factors=Factors(6)),
        size=176,
        codes=(Bits(48, 4, 32), Bits(16, 1, 32)),
        factors=_K_FACTORS,
        offset_factors=_K_OFFSET_FACTORS,
    ),
    "Q6_K": BlockType(
        BlockFormat(6, zero=32, factors=Factors(8, zero=128, group=16)),
        size=210,
        codes=(Bits(0, 4, 64), Bits(128, 2, 32)),
        scale_start=208,
        factors=(Bits(192, 8),),
        signed_factors=True,
    ),
    "IQ4_XS": BlockType(
        BlockFormat(4, zero=128, levels=_CURVED, factors=Factors(6, zero=32)),
        size=136,
        codes=(Bits(8, 4, 16),),
        factors=(Bits(4, 4), Bits(2, 2)),
    ),
}
