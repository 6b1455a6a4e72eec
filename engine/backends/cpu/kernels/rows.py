"""Kernels that work on one token's row at a time."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

from glasschat.engine.backends.cpu.jit.isa import Isa
from glasschat.engine.backends.cpu.jit.language import (
    F32,
    I32,
    I64,
    LANES,
    Pointer,
    Value,
    Variable,
    constants,
    loop,
    maximum,
    minimum,
    select,
    splat,
    square_root,
    vectors,
)
from glasschat.engine.backends.cpu.kernels.functions import ACTIVATIONS, soft_cap
from glasschat.engine.backends.cpu.kernels.kernel import Kernel, Work
from glasschat.weights.layers import Activation


def _each_vector(width: int, function: Callable[..., Value], out: Pointer, *rows: Pointer) -> None:
    for at, lanes in vectors(width):
        out.store(at, function(*(row.load(at, lanes) for row in rows)), lanes)


@dataclass(frozen=True)
class Combine(Kernel):
    width: int
    by: Literal["add", "multiply"]
    broadcast: bool = False  # `b` is one number wide
    operands = ("result", "a", "b")

    def emit(self, isa: Isa, work: Work) -> None:
        result, a, b = map(work.row, self.operands)
        for at, lanes in vectors(self.width):
            left = a.load(at, lanes)
            right = b[0] if self.broadcast else b.load(at, lanes)
            result.store(at, left + right if self.by == "add" else left * right, lanes)


@dataclass(frozen=True)
class Elementwise(Kernel):
    width: int
    operands = ("result", "x")

    @abstractmethod
    def apply(self, isa: Isa, x: Value) -> Value: ...

    def emit(self, isa: Isa, work: Work) -> None:
        _each_vector(self.width, partial(self.apply, isa), work.row("result"), work.row("x"))


@dataclass(frozen=True)
class Activate(Elementwise):
    activation: Activation

    def apply(self, isa: Isa, x: Value) -> Value:
        return ACTIVATIONS[self.activation](isa, x)


@dataclass(frozen=True)
class SoftCap(Elementwise):
    cap: float

    def apply(self, isa: Isa, x: Value) -> Value:
        return soft_cap(isa, x, self.cap)


@dataclass(frozen=True)
class Clamp(Elementwise):
    low: float
    high: float

    def apply(self, isa: Isa, x: Value) -> Value:
        return minimum(maximum(x, self.low), self.high)


@dataclass(frozen=True)
class TakeRows(Kernel):
    width: int
    operands = ("result", "x", "rows")

    def emit(self, isa: Isa, work: Work) -> None:
        source = work.row("x", work.array("rows", I64)[work.unit])
        _each_vector(self.width, lambda x: x, work.row("result"), source)


@dataclass(frozen=True)
class Norm(Kernel):
    """Normalises each `span` values. The bias is read only if `centred`."""

    width: int
    span: int
    centred: bool
    epsilon: float
    operands = ("result", "x", "weight", "bias")

    def _mean(self, row: Pointer, term: Callable[[Value], Value]) -> Value:
        total = Variable(splat(F32, 0))
        for at, lanes in vectors(self.span):
            present = constants(I32, range(LANES)) < lanes
            total.value += select(present, term(row.load(at, lanes)), 0)
        return total.value.sum() / self.span

    def emit(self, isa: Isa, work: Work) -> None:
        for start in loop(self.width, step=self.span):
            self._normalise(work, work.row("result") + start, work.row("x") + start)

    def _normalise(self, work: Work, out: Pointer, row: Pointer) -> None:
        mean = self._mean(row, lambda x: x) if self.centred else 0
        variance = self._mean(row, lambda x: (x - mean) * (x - mean))
        scale = variance.like(1) / square_root(variance + self.epsilon)
        parameters = [work.array("weight")]
        if self.centred:
            parameters.append(work.array("bias"))

        def normalised(x: Value, weight: Value, bias: Value | None = None) -> Value:
            scaled = (x - mean) * scale * weight
            return scaled if bias is None else scaled + bias

        _each_vector(self.span, normalised, out, row, *parameters)


@dataclass(frozen=True)
class Rotate(Kernel):
    width: int
    head_width: int
    pairs: int
    operands = ("result", "x", "cos_sin")

    def emit(self, isa: Isa, work: Work) -> None:
        cos_sin = work.row("cos_sin")
        pairs = self.pairs
        for start in loop(self.width, step=self.head_width):
            out = work.row("result") + start
            head = work.row("x") + start
            for at, lanes in vectors(pairs):
                a = head.load(at, lanes)
                b = head.load(at + pairs, lanes)
                cos = cos_sin.load(at, lanes)
                sin = cos_sin.load(at + pairs, lanes)
                out.store(at, a * cos - b * sin, lanes)
                out.store(at + pairs, b * cos + a * sin, lanes)
            _each_vector(
                self.head_width - 2 * pairs, lambda x: x, out + 2 * pairs, head + 2 * pairs
            )
