"""Rounding weights to a `ScaledFormat`, a strip at a time, with a row to a lane."""

from dataclasses import dataclass

from glasschat.engine.backends.cpu.jit.isa import Isa
from glasschat.engine.backends.cpu.jit.language import (
    F32,
    I8,
    I32,
    LANES,
    Pointer,
    Value,
    Variable,
    loop,
    maximum,
    minimum,
    select,
    splat,
    square_root,
)
from glasschat.engine.backends.cpu.kernels.formats import GROUP
from glasschat.engine.backends.cpu.kernels.functions import absolute, nearest_integer
from glasschat.engine.backends.cpu.kernels.kernel import Kernel, Work
from glasschat.engine.backends.cpu.kernels.scaled_format import (
    FACTORS,
    ROUNDING_SLACK,
    ScaledFormat,
)

STEP_VALUES = GROUP * LANES


@dataclass(frozen=True)
class RoundStrips(Kernel):
    """Rounds as many strips as it is given tokens. `weights` is [strip, column, row]."""

    format: ScaledFormat
    operands = ("strips", "strip_bytes", "scales_start", "weights", "steps")

    def emit(self, isa: Isa, work: Work) -> None:
        steps = work.number("steps")
        for number in loop(work.tokens):
            weights = work.array("weights") + number * steps * STEP_VALUES
            strip = work.array("strips", I8) + number * work.number("strip_bytes")
            scale = self._scale(weights, steps)
            (strip + work.number("scales_start")).of(F32).store(0, scale)
            for step in loop(steps):
                _Step(self.format, weights + step * STEP_VALUES, scale).write(strip, step)

    def _scale(self, weights: Pointer, steps: Value) -> Value:
        """The largest factor just reaches the largest weight, and leaves no step too long."""
        spacing = Variable(splat(F32, 1e-30))
        for step in loop(steps):
            own = weights + step * STEP_VALUES
            spacing.value = maximum(spacing.value, _least_spacing(self.format, own))
            for at in loop(STEP_VALUES, step=LANES):
                reaching = absolute(own.load(at)) * (1 / (self.format.zero - 0.5))
                spacing.value = maximum(spacing.value, reaching)
        return spacing.value / FACTORS[-1]


def _least_spacing(form: ScaledFormat, weights: Pointer) -> Value:
    """Of a step's levels, at which its codes are within their limit of length."""
    if form.longest_weights >= 4 * form.zero:
        return splat(F32, 0)
    squares = [splat(F32, 0)] * 2  # one sum has each word's first two columns
    for column in range(GROUP):
        weight = weights.load(column * LANES)
        squares[column // 2 % 2] += weight * weight
    return square_root(maximum(*squares)) / (form.longest_weights - ROUNDING_SLACK)


class _Step:
    """Rounds 32 columns of a strip, with the factor that loses least in each row."""

    def __init__(self, form: ScaledFormat, weights: Pointer, scale: Value) -> None:
        self._format = form
        self._weights = weights
        self._scale = scale

    def _spacing(self, factor: Value) -> Value:
        return self._scale * factor.convert("sitofp", F32)

    def _level(self, weight: Value, reciprocal: Value) -> Value:
        zero = self._format.zero
        return nearest_integer(minimum(maximum(weight * reciprocal, -zero), zero - 1))

    def _error(self, spacing: Value) -> Value:
        reciprocal = spacing.like(1) / spacing
        total = Variable(splat(F32, 0))
        for at in loop(STEP_VALUES, step=LANES):
            weight = self._weights.load(at)
            error = self._level(weight, reciprocal).convert("sitofp", F32) * spacing - weight
            total.value += error * error
        return total.value

    def _best_factor(self) -> Value:
        least_spacing = _least_spacing(self._format, self._weights)
        best = Variable(splat(I32, FACTORS[-1]))
        least_error = Variable(self._error(self._spacing(best.value)))
        for number in loop(FACTORS[-1], FACTORS.start):
            factor = number.convert("trunc", I32).broadcast()
            spacing = self._spacing(factor)
            error = self._error(spacing)
            better = (error < least_error.value) & (spacing >= least_spacing)
            best.value = select(better, factor, best.value)
            least_error.value = select(better, error, least_error.value)
        return best.value

    def write(self, strip: Pointer, step: Value) -> None:
        form = self._format
        factor = self._best_factor()
        place, shift = form.factors_place(strip, step)
        earlier = place.load() & (shift.like(1) << shift) - 1
        place.store(0, earlier | (factor - FACTORS.start) << shift)
        spacing = self._spacing(factor)
        reciprocal = spacing.like(1) / spacing
        words = [splat(I32, 0)] * form.codes.words
        for column in range(GROUP):
            code = self._level(self._weights.load(column * LANES), reciprocal) + form.zero
            words[column // 4] |= code << column % 4 * 8
        form.codes.pack(words, strip + form.step_start(step))
