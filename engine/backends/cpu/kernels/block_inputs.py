"""Rounding a token's activations to meet quantised blocks, with no calibration.

Each 32 columns become bytes with a scale of their own. An outlier coarsens its 31 neighbours, so
where a scale stands out, what the rounding lost is rounded too, and multiplied in a further step.
"""

from dataclasses import dataclass
from enum import IntEnum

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
    constant,
    loop,
    maximum,
    minimum,
    when,
)
from glasschat.engine.backends.cpu.kernels.block_formats import BlockFormat
from glasschat.engine.backends.cpu.kernels.formats import GROUP, step_values
from glasschat.engine.backends.cpu.kernels.functions import byte_bound, nearest_integer
from glasschat.engine.backends.cpu.kernels.kernel import Kernel, Work

STANDS_OUT = 2.0  # times the usual scale
CLIPPING_ROUNDS = 3


class InputField(IntEnum):
    """The 32-bit words of a step of input. A row is its steps, a count, and as many further."""

    BYTES = 0
    SCALE = GROUP // 4
    SUMS = SCALE + 1  # of each group: what meets the offset, or else takes off the zero
    STEP = SUMS + 2  # of a further step: the step of weights that it meets


STEP_WORDS = InputField.STEP + 1


def input_width(steps: int) -> int:
    return 2 * steps * STEP_WORDS + 1


def further_steps(row: Pointer, steps: int) -> tuple[Pointer, Pointer]:
    """Where their count is, and where they start."""
    count = row + steps * STEP_WORDS
    return count.of(I32), count + 1


@dataclass(frozen=True)
class QuantiseBlocks(Kernel):
    format: BlockFormat
    steps: int
    operands = ("result", "x")

    def emit(self, isa: Isa, work: Work) -> None:
        out = work.row("result")
        row = work.row("x")
        for step in loop(self.steps):
            self._round(isa, out + step * STEP_WORDS, step_values(row, step))
        limit = self._limit(out)
        count, further = further_steps(out, self.steps)
        added = Variable(0)
        for step in loop(self.steps):
            first = out + step * STEP_WORDS
            scale = first[InputField.SCALE]
            with when(scale > limit):
                kept = [first.of(I8).load(at).convert("sitofp", F32) for at in (0, LANES)]
                lost = [x - k * scale for x, k in zip(step_values(row, step), kept, strict=True)]
                second = further + added.value * STEP_WORDS
                self._round(isa, second, lost)
                second.of(I32)[InputField.STEP] = step.convert("trunc", I32)
                added.value += 1
        count[0] = added.value.convert("trunc", I32)

    def _round(self, isa: Isa, out: Pointer, values: list[Value]) -> None:
        paired = isa.pairs_can_overflow(self.format.level_bits)
        low, high = (byte_bound(value, paired) for value in values)
        scale = maximum(low, high).fold(maximum).bits_as(F32) / 127
        inverse = scale.like(1) / scale
        rounded = [nearest_integer(value * inverse) for value in values]
        for number, integers in enumerate(rounded):
            out.of(I8).store(number * LANES, integers.convert("trunc", I8))
        out[InputField.SCALE] = scale
        groups = rounded if self.format.groups == 2 else [rounded[0] + rounded[1]]
        for number, integers in enumerate(groups):
            if self.format.has_offset:
                signed = integers.sum() * (-1 if self.format.factors else 1)
                out[InputField.SUMS + number] = scale * signed.convert("sitofp", F32)
            else:
                term = isa.zero_term(self.format.level_bits, self.format.zero, integers)
                out.of(I32)[InputField.SUMS + number] = term

    def _limit(self, out: Pointer) -> Value:
        """Scales are clipped to the last limit, so that a huge one hides no lesser outlier."""
        limit = Variable(constant(F32, float("inf")))
        for _ in loop(CLIPPING_ROUNDS):
            total = Variable(constant(F32, 0))
            for step in loop(self.steps):
                total.value += minimum(out[step * STEP_WORDS + InputField.SCALE], limit.value)
            limit.value = total.value * (STANDS_OUT / self.steps)
        return limit.value


def step_of(further: Pointer) -> Value:
    return further.of(I32)[InputField.STEP].convert("zext", I64)
