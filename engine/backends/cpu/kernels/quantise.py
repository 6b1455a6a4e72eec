"""Rounding a token's activations to bytes, to meet integer weights."""

from collections import Counter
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
    minimum,
    splat,
    square_root,
)
from glasschat.engine.backends.cpu.kernels.formats import GROUP, step_values
from glasschat.engine.backends.cpu.kernels.functions import byte_bound, nearest_integer
from glasschat.engine.backends.cpu.kernels.kernel import Kernel, Work
from glasschat.engine.backends.cpu.kernels.linear import Layout
from glasschat.engine.backends.cpu.kernels.routing import expert_of
from glasschat.engine.backends.cpu.kernels.scaled_format import (
    BLOCK_STEPS,
    INPUT_WORDS,
    ROUNDING_SLACK,
    ScaledFormat,
    rotation_sizes,
)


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
        mixed = Pointer.local(F32, layout.padded_columns)
        done = 0
        for size, count in Counter(rotation_sizes(layout.padded_columns)).items():
            for start in loop(done + size * count, done, size):
                offsets = [start + at for at in range(0, size, LANES)]
                values = [row.load(at) * multipliers.load(at) for at in offsets]
                for at, value in zip(offsets, _hadamard(isa, values), strict=True):
                    mixed.store(at, value)
            done += size * count
        for first in loop(layout.steps, step=BLOCK_STEPS):
            self._round_block(isa, out + layout.wide, mixed, first)

    def _round_block(self, isa: Isa, out: Pointer, mixed: Pointer, first: Value) -> None:
        form = self.layout.format
        assert isinstance(form, ScaledFormat)
        stop = minimum(first + BLOCK_STEPS, self.layout.steps)
        scale = _scale(form, mixed + first * GROUP, stop - first)
        out[first // BLOCK_STEPS + self.layout.steps * INPUT_WORDS] = scale
        inverse = scale.like(1) / scale
        for step in loop(stop, first):
            words = out.of(I32) + step * INPUT_WORDS
            low, high = (nearest_integer(x * inverse) for x in step_values(mixed, step))
            (words + 1).of(I8).store(0, low.convert("trunc", I8))
            (words + 1).of(I8).store(LANES, high.convert("trunc", I8))
            words[0] = isa.zero_term(form.bits, form.zero, low + high)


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


def _scale(form: ScaledFormat, values: Pointer, steps: Value) -> Value:
    """The least at which every value fits in a byte, and no 16-bit sum can overflow."""
    largest = Variable(splat(I32, 0))
    longest = Variable(splat(F32, 0))
    for step in loop(steps):
        low, high = step_values(values, step)
        for half in (low, high):
            largest.value = maximum(largest.value, byte_bound(half, paired=False))
        squares = low * low + high * high
        for distance in (1, 4, 8):  # to the other columns of the same sum
            squares += squares.shuffle([lane ^ distance for lane in range(LANES)])
        longest.value = maximum(longest.value, squares)
    length = square_root(longest.value.fold(maximum))
    fitting = largest.value.fold(maximum).bits_as(F32) / 127
    return maximum(fitting, length / (form.longest_inputs - ROUNDING_SLACK))
