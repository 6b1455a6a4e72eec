"""Layers that carry a state from token to token.

A unit is a part of the state, and goes through all the pass's tokens in order. Each token says
which state it reads and which it writes, so sequences and snapshots need no care here.
"""

import math
from dataclasses import dataclass

from glasschat.engine.backends.cpu.jit.isa import Isa
from glasschat.engine.backends.cpu.jit.language import (
    F32,
    LANES,
    Pointer,
    Value,
    Variable,
    loop,
    splat,
    vectors,
)
from glasschat.engine.backends.cpu.kernels.kernel import Kernel, TokenField, Work
from glasschat.weights.layers import DeltaNet

MOST_CHANNELS = 512  # in a unit of a convolution
MOST_COLUMNS = 2 * LANES  # of a head's matrix at a time, which then stay in the first cache


def _states(work: Work, token: Value, start: Value) -> tuple[Pointer, Pointer]:
    offset = work.number("offset") + start
    before = Pointer.to(F32, work.of_token(TokenField.STATE_BEFORE, token))
    after = Pointer.to(F32, work.of_token(TokenField.STATE_AFTER, token))
    return before + offset, after + offset


@dataclass(frozen=True)
class Convolve(Kernel):
    """The state is the last inputs, and `weights` has a row for each, the oldest first."""

    channels: int
    kernel_size: int
    operands = ("result", "x", "weights", "offset")

    @property
    def unit_channels(self) -> int:
        return math.gcd(self.channels, MOST_CHANNELS)

    def emit(self, isa: Isa, work: Work) -> None:
        first = work.unit * self.unit_channels
        weights = work.array("weights") + first
        for token in loop(work.tokens):
            before, after = _states(work, token, first)
            for at, lanes in vectors(self.unit_channels):
                places = [at + step * self.channels for step in range(self.kernel_size)]
                inputs = [before.load(place, lanes) for place in places[:-1]]
                inputs.append(work.row("x", token).load(first + at, lanes))
                total = splat(F32, 0)
                for place, value in zip(places, inputs, strict=True):
                    total = isa.multiply_add(total, value, weights.load(place, lanes))
                for place, value in zip(places[:-1], inputs[1:], strict=True):
                    after.store(place, value, lanes)
                work.row("result", token).store(first + at, total, lanes)


@dataclass(frozen=True)
class DeltaRule(Kernel):
    """A unit is one value head. Its matrix lies in bands of columns, each [key column, band]."""

    mixer: DeltaNet
    operands = ("result", "queries", "keys", "values", "decay", "strength", "offset")

    @property
    def band(self) -> int:
        return math.gcd(self.mixer.value_head_width, MOST_COLUMNS)

    def emit(self, isa: Isa, work: Work) -> None:
        width = self.mixer.value_head_width
        for column in loop(work.unit * width + width, work.unit * width, self.band):
            for token in loop(work.tokens):
                self._step(isa, work, token, column)

    def _step(self, isa: Isa, work: Work, token: Value, column: Value) -> None:
        mixer = self.mixer
        head = work.unit
        group = mixer.value_heads // mixer.key_heads
        key_head = head % mixer.key_heads if mixer.tiled else head // group
        query = work.row("queries", token) + key_head * mixer.key_head_width
        key = work.row("keys", token) + key_head * mixer.key_head_width
        decay = work.row("decay", token)[head]
        strength = work.row("strength", token)[head]
        before, after = _states(work, token, column * mixer.key_head_width)
        lanes = min(self.band, LANES)
        offsets = range(0, self.band, LANES)

        # What the state now recalls for this key.
        recalled = [Variable(splat(F32, 0)) for _ in offsets]
        for row in loop(mixer.key_head_width):
            for at, total in zip(offsets, recalled, strict=True):
                old = before.load(row * self.band + at, lanes)
                total.value = isa.multiply_add(total.value, old, key[row])
        value = work.row("values", token) + column
        corrections = [
            (value.load(at, lanes) - total.value * decay) * strength
            for at, total in zip(offsets, recalled, strict=True)
        ]

        # Correct it, and ask it the query.
        answers = [Variable(splat(F32, 0)) for _ in offsets]
        for row in loop(mixer.key_head_width):
            for at, correction, total in zip(offsets, corrections, answers, strict=True):
                faded = before.load(row * self.band + at, lanes) * decay
                new = isa.multiply_add(faded, correction, key[row])
                after.store(row * self.band + at, new, lanes)
                total.value = isa.multiply_add(total.value, new, query[row])
        for at, total in zip(offsets, answers, strict=True):
            work.row("result", token).store(column + at, total.value, lanes)
