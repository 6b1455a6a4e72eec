"""Rounding a token's activations to bytes, to meet integer weights."""

from dataclasses import dataclass

from glasschat.engine.backends.cpu.jit.isa import Isa
from glasschat.engine.backends.cpu.jit.language import (
    F32,
    I8,
    I32,
    I64,
    LANES,
    Pointer,
    Value,
    Variable,
    constants,
    index,
    loop,
    maximum,
    splat,
)
from glasschat.engine.backends.cpu.kernels.formats import IntegerFormat
from glasschat.engine.backends.cpu.kernels.functions import byte_bound, nearest_integer
from glasschat.engine.backends.cpu.kernels.kernel import Kernel, Work
from glasschat.engine.backends.cpu.kernels.linear import Layout
from glasschat.engine.backends.cpu.kernels.routing import expert_of


@dataclass(frozen=True)
class Quantise(Kernel):
    """`multipliers` has one for each column, and `wide` the indices of the wide columns.

    With `chosen`, rows are tokens' choices, and each expert has a set of both for itself.
    """

    layout: Layout
    chosen: int = 0
    operands = ("result", "x", "multipliers", "wide", "experts")

    def emit(self, isa: Isa, work: Work) -> None:
        layout = self.layout
        out = work.row("result")
        row = work.row("x")
        expert = expert_of(work, work.unit, self.chosen) if self.chosen else index(0)
        multipliers = work.array("multipliers") + expert * layout.padded_columns
        wide = work.array("wide", I32) + expert * layout.wide
        for slot in loop(layout.wide):
            out[slot] = row[wide[slot].convert("zext", I64)]
        assert isinstance(layout.format, IntegerFormat)
        block = layout.rotation
        mixed = Pointer.local(F32, layout.padded_columns)
        for start in loop(layout.padded_columns, step=block):
            offsets = [start + at for at in range(0, block, LANES)]
            values = [row.load(at) * multipliers.load(at) for at in offsets]
            for at, value in zip(offsets, _hadamard(isa, values), strict=True):
                mixed.store(at, value)
        paired = isa.pairs_can_overflow(layout.format.bits)
        narrow = (out + layout.wide).of(I8)
        scale, total = _round_to_bytes(narrow, mixed, layout.padded_columns, paired)
        out[layout.input_width - 2] = scale
        out.of(I32)[layout.input_width - 1] = total


def _hadamard(isa: Isa, values: list[Value]) -> list[Value]:
    """Sums and differences that spread an outlier evenly over its block."""
    if len(values) > 1:
        half = len(values) // 2
        pairs = list(zip(_hadamard(isa, values[:half]), _hadamard(isa, values[half:]), strict=True))
        return [a + b for a, b in pairs] + [a - b for a, b in pairs]
    (value,) = values
    for distance in (1, 2, 4, 8):
        partner = value.shuffle([lane ^ distance for lane in range(LANES)])
        signs = constants(F32, [-1 if lane & distance else 1 for lane in range(LANES)])
        value = isa.multiply_add(partner, value, signs)
    return [value]


def _round_to_bytes(out: Pointer, values: Pointer, count: int, paired: bool) -> tuple[Value, Value]:
    """Returns the bytes' scale and their sum."""
    largest = Variable(splat(I32, 0))
    total = Variable(splat(I32, 0))
    for at in loop(count, step=LANES):
        largest.value = maximum(largest.value, byte_bound(values.load(at), paired))
    scale = largest.value.fold(maximum).bits_as(F32) / 127
    inverse = scale.like(1) / scale
    for at in loop(count, step=LANES):
        rounded = nearest_integer(values.load(at) * inverse)
        out.store(at, rounded.convert("trunc", I8))
        total.value += rounded
    return scale, total.value.sum()
