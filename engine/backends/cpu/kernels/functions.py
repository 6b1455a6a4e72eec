"""Elementary functions on vectors, to about float32's precision."""

import math
from collections.abc import Callable, Sequence

from glasschat.engine.backends.cpu.jit.isa import Isa
from glasschat.engine.backends.cpu.jit.language import F32, I32, Value, maximum, minimum, select
from glasschat.weights.layers import Activation

# Adding this pushes the fraction out of a float32, leaving the nearest integer in its low bits.
ROUNDER = 1.5 * 2**23
EXP_LIMIT = 60.0  # keeps results clear of subnormal numbers, which are slow on many CPUs
LN2_HIGH = 355 / 512  # few bits, so that its multiples are exact


def nearest_integer(x: Value) -> Value:
    return (x + ROUNDER).bits_as(I32) - x.like(ROUNDER).bits_as(I32)


def absolute(x: Value) -> Value:
    return (x.bits_as(I32) & 0x7FFFFFFF).bits_as(F32)


def byte_bound(x: Value, paired: bool) -> Value:
    """The sizes that must fit in a byte: each value's and, if `paired`, each pair's sum's.

    They are given as bits. Compared as integers, a NaN is the largest, and so reaches the result.
    """
    bound = maximum(absolute(x).bits_as(I32), x.like(1e-30).bits_as(I32))
    if not paired:
        return bound
    neighbours = x.shuffle([lane ^ 1 for lane in range(x.lanes)])
    return maximum(bound, absolute(x + neighbours).bits_as(I32))


def polynomial(isa: Isa, x: Value, coefficients: Sequence[float]) -> Value:
    """Lowest power first."""
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = isa.multiply_add(coefficient, total, x)
    return total


def exp(isa: Isa, x: Value) -> Value:
    """eˣ = 2ⁿ·eʳ, where r is small enough for a short series."""
    x = minimum(maximum(x, -EXP_LIMIT), EXP_LIMIT)
    shifted = isa.multiply_add(ROUNDER + 127, x, 1 / math.log(2))
    n = shifted - (ROUNDER + 127)
    r = isa.multiply_add(isa.multiply_add(x, n, -LN2_HIGH), n, LN2_HIGH - math.log(2))
    series = polynomial(isa, r, [1 / math.factorial(power) for power in range(7)])
    return series * (shifted.bits_as(I32) << 23).bits_as(F32)


def _gate(isa: Isa, x: Value, by: Value) -> Value:
    """x · sigmoid(by)"""
    return x / (exp(isa, by * -1) + 1)


def soft_cap(isa: Isa, x: Value, cap: float) -> Value:
    """cap · tanh(x / cap)"""
    y = x * (1 / cap)
    near_zero = x * polynomial(isa, y * y, [1, -1 / 3, 2 / 15, -17 / 315, 62 / 2835])
    return select(absolute(y) < 0.25, near_zero, _gate(isa, x.like(2 * cap), y * 2) - cap)


def _gelu(isa: Isa, x: Value) -> Value:
    """Through the error function of Abramowitz and Stegun, formula 7.1.26."""
    t = x.like(1) / (absolute(x) * (0.3275911 / math.sqrt(2)) + 1)
    series = polynomial(
        isa, t, [0, 0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429]
    )
    tail = series * exp(isa, x * x * -0.5) * 0.5
    return x * select(x < 0, tail, x.like(1) - tail)


def _softplus(isa: Isa, x: Value) -> Value:
    """log(1 + eˣ), through log(1 + u) = 2·artanh(u / (2 + u)) for u ≤ 1."""
    small = exp(isa, absolute(x) * -1)
    z = small / (small + 2)
    return maximum(x, 0) + z * polynomial(isa, z * z, [2 / (2 * n + 1) for n in range(8)])


ACTIVATIONS: dict[Activation, Callable[[Isa, Value], Value]] = {
    "silu": lambda isa, x: _gate(isa, x, x),
    "gelu": _gelu,
    "gelu_tanh": lambda isa, x: _gate(isa, x, x * (x * x * 0.044715 + 1) * math.sqrt(8 / math.pi)),
    "quick_gelu": lambda isa, x: _gate(isa, x, x * 1.702),
    "relu": lambda isa, x: maximum(x, 0),
    "sigmoid": lambda isa, x: _gate(isa, x.like(1), x),
    "softplus": _softplus,
    "exp": exp,
}
