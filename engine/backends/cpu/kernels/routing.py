"""Choosing experts, sorting tokens by expert, and blending the experts' results.

A token has a row for each of its choices: that of choice c is token × chosen + c. An expert's
number travels as a float, like every other value.
"""

import math
from dataclasses import dataclass
from enum import IntEnum

from glasschat.engine.backends.cpu.jit.isa import Isa
from glasschat.engine.backends.cpu.jit.language import (
    F32,
    I32,
    I64,
    LANES,
    Pointer,
    Value,
    Variable,
    constant,
    constants,
    index,
    loop,
    maximum,
    select,
    splat,
    vectors,
    when,
)
from glasschat.engine.backends.cpu.kernels.functions import exp
from glasschat.engine.backends.cpu.kernels.kernel import Kernel, Work, round_up


class GroupField(IntEnum):
    """The columns of the table of experts in use."""

    EXPERT = 0
    FIRST = 1  # where its rows begin in the list of rows
    ROWS = 2


def expert_of(work: Work, row: Value, chosen: int) -> Value:
    """For a kernel with the operand "experts"."""
    return work.row("experts", row // chosen)[row % chosen].convert("fptosi", I64)


@dataclass(frozen=True)
class Route(Kernel):
    count: int
    chosen: int
    normalised: bool
    operands = ("experts", "shares", "scores")

    def emit(self, isa: Isa, work: Work) -> None:
        remaining = Pointer.local(F32, round_up(self.count, LANES))
        weights = Pointer.local(F32, round_up(self.count, LANES))
        total = self._exponentials(isa, work.row("scores"), remaining, weights)
        shares = work.row("shares")
        chosen_total = Variable(constant(F32, 0))
        for choice in loop(self.chosen):
            best = self._best(remaining)
            remaining[best] = constant(F32, -math.inf)
            work.row("experts")[choice] = best.convert("sitofp", F32)
            shares[choice] = weights[best]
            chosen_total.value += weights[best]
        for choice in loop(self.chosen):
            shares[choice] = shares[choice] / (chosen_total.value if self.normalised else total)

    def _exponentials(self, isa: Isa, scores: Pointer, copy: Pointer, weights: Pointer) -> Value:
        """Returns their sum."""
        peak = Variable(splat(F32, -math.inf))
        for at, lanes in vectors(self.count):
            present = constants(I32, range(LANES)) < lanes
            copy.store(at, select(present, scores.load(at, lanes), -math.inf))
            peak.value = maximum(peak.value, copy.load(at))
        highest = peak.value.fold(maximum)
        total = Variable(splat(F32, 0))
        for at in loop(self.count, step=LANES):
            weights.store(at, exp(isa, copy.load(at) - highest))
            total.value += weights.load(at)
        return total.value.sum()

    def _best(self, scores: Pointer) -> Value:
        best = Variable(0)
        highest = Variable(scores[0])
        for expert in loop(self.count, 1):
            higher = scores[expert] > highest.value
            best.value = select(higher, expert, best.value)
            highest.value = select(higher, scores[expert], highest.value)
        return best.value


@dataclass(frozen=True)
class SortByExpert(Kernel):
    """One unit, for all tokens. Lists the rows by expert, so that each expert is read once."""

    count: int
    chosen: int
    operands = ("rows", "groups", "group_count", "experts")

    def emit(self, isa: Isa, work: Work) -> None:
        all_rows = work.tokens * self.chosen
        places = Pointer.local(I64, self.count)  # first how many rows each has, then where they go
        for expert in loop(self.count):
            places[expert] = index(0)
        for row in loop(all_rows):
            places[expert_of(work, row, self.chosen)] += 1
        groups = Variable(0)
        first = Variable(0)
        for expert in loop(self.count):
            size = places[expert]
            with when(size > 0):
                group = work.array("groups", I64) + groups.value * len(GroupField)
                group[GroupField.EXPERT] = expert
                group[GroupField.FIRST] = first.value
                group[GroupField.ROWS] = size
                places[expert] = first.value
                first.value += size
                groups.value += 1
        work.array("group_count", I64)[0] = groups.value
        for row in loop(all_rows):
            place = places + expert_of(work, row, self.chosen)
            work.array("rows", I64)[place[0]] = row
            place[0] += 1


@dataclass(frozen=True)
class TakeByExpert(Kernel):
    chosen: int
    operands = ("result", "vector", "experts")

    def emit(self, isa: Isa, work: Work) -> None:
        for choice in loop(self.chosen):
            expert = expert_of(work, work.unit * self.chosen + choice, self.chosen)
            work.row("result")[choice] = work.array("vector")[expert]


@dataclass(frozen=True)
class WeightedSum(Kernel):
    width: int
    chosen: int
    operands = ("result", "x", "shares")

    def emit(self, isa: Isa, work: Work) -> None:
        rows = [work.row("x", work.unit * self.chosen + choice) for choice in range(self.chosen)]
        shares = [work.row("shares")[choice] for choice in range(self.chosen)]
        for at, lanes in vectors(self.width):
            total = splat(F32, 0)
            for row, share in zip(rows, shares, strict=True):
                total = isa.multiply_add(total, row.load(at, lanes), share)
            work.row("result").store(at, total, lanes)
