"""Kernels that work on one token's row at a time. Operand 0 is the result."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from glasschat.engine.backends.cpu.jit.isa import Isa
from glasschat.engine.backends.cpu.jit.language import (
    F32,
    I32,
    LANES,
    Pointer,
    Value,
    Variable,
    constants,
    intrinsic,
    loop,
    select,
    splat,
    vectors,
)
from glasschat.engine.backends.cpu.kernels.functions import ACTIVATIONS, soft_cap
from glasschat.engine.backends.cpu.kernels.kernel import Job, Kernel, Work
from glasschat.weights.spec import Activation


def _each_vector(width: int, function: Callable[..., Value], out: Pointer, *rows: Pointer) -> None:
    for at, lanes in vectors(width):
        out.store(at, function(*(row.load(at, lanes) for row in rows)), lanes)


@dataclass(frozen=True)
class Combine(Kernel):
    width: int
    by: Literal["add", "multiply"]

    def emit(self, isa: Isa, work: Work) -> None:
        rows = map(work.row, range(3))
        _each_vector(self.width, lambda a, b: a + b if self.by == "add" else a * b, *rows)


@dataclass(frozen=True)
class Activate(Kernel):
    width: int
    activation: Activation

    def emit(self, isa: Isa, work: Work) -> None:
        function = ACTIVATIONS[self.activation]
        _each_vector(self.width, lambda x: function(isa, x), work.row(0), work.row(1))


@dataclass(frozen=True)
class SoftCap(Kernel):
    width: int
    cap: float

    def emit(self, isa: Isa, work: Work) -> None:
        _each_vector(self.width, lambda x: soft_cap(isa, x, self.cap), work.row(0), work.row(1))


@dataclass(frozen=True)
class TakeLast(Kernel):
    """Moves the rows that need logits to the front."""

    width: int

    def emit(self, isa: Isa, work: Work) -> None:
        source = work.row(1, work.job[Job.TOKENS] - work.tokens + work.unit)
        _each_vector(self.width, lambda x: x, work.row(0), source)


@dataclass(frozen=True)
class Norm(Kernel):
    """Normalises each `span` values. Operands: result, input, weight and, if centred, bias."""

    width: int
    span: int
    centred: bool
    epsilon: float

    def _mean(self, row: Pointer, term: Callable[[Value], Value]) -> Value:
        total = Variable(splat(F32, 0))
        for at, lanes in vectors(self.span):
            total.value += select(
                constants(I32, range(LANES)) < lanes, term(row.load(at, lanes)), 0
            )
        return total.value.sum() / self.span

    def emit(self, isa: Isa, work: Work) -> None:
        for start in loop(self.width, step=self.span):
            self._normalise(work, work.row(0) + start, work.row(1) + start)

    def _normalise(self, work: Work, out: Pointer, row: Pointer) -> None:
        mean = self._mean(row, lambda x: x) if self.centred else 0
        variance = self._mean(row, lambda x: (x - mean) * (x - mean))
        scale = variance.like(1) / intrinsic("llvm.sqrt.f32", F32, variance + self.epsilon)
        parameters = [work.row(2), work.row(3)] if self.centred else [work.row(2)]

        def normalised(x: Value, weight: Value, bias: Value | None = None) -> Value:
            scaled = (x - mean) * scale * weight
            return scaled if bias is None else scaled + bias

        _each_vector(self.span, normalised, out, row, *parameters)


@dataclass(frozen=True)
class Rotate(Kernel):
    """Operands: result, input, and a row of cosines followed by sines."""

    width: int
    head_width: int
    pairs: int

    def emit(self, isa: Isa, work: Work) -> None:
        turns, pairs = work.row(2), self.pairs
        for start in loop(self.width, step=self.head_width):
            out, head = work.row(0) + start, work.row(1) + start
            for at, lanes in vectors(pairs):
                a, b = head.load(at, lanes), head.load(at + pairs, lanes)
                cos, sin = turns.load(at, lanes), turns.load(at + pairs, lanes)
                out.store(at, a * cos - b * sin, lanes)
                out.store(at + pairs, b * cos + a * sin, lanes)
            _each_vector(
                self.head_width - 2 * pairs, lambda x: x, out + 2 * pairs, head + 2 * pairs
            )
