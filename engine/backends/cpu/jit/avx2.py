"""Products of bytes on AVX2, which adds them in pairs to 16 bits, and those in pairs to 32."""

from collections.abc import Iterator, Sequence
from itertools import batched

from llvmlite import ir

from glasschat.engine.backends.cpu.jit.language import (
    I8,
    I16,
    I32,
    LANES,
    Operand,
    Pointer,
    Value,
    builder,
    constants,
    intrinsic,
    splat,
)
from glasschat.engine.backends.cpu.jit.registers import joined, split

REGISTER_LANES = 8


def _pairs(weights: Value, inputs: Value) -> Value:
    """Each must fit in 16 bits: see `Isa.pairs_can_overflow`."""
    kind = weights.bits_as(I16).raw.type
    return intrinsic("llvm.x86.avx2.pmadd.ub.sw", kind, weights.bits_as(I8), inputs.bits_as(I8))


def _widen(pairs: Value, factors: Operand = 1) -> Value:
    kind = pairs.bits_as(I32).raw.type
    return intrinsic("llvm.x86.avx2.pmadd.wd", kind, pairs, pairs.like(factors))


def _in_order(register: Value) -> Value:
    """Emits nothing. It stops LLVM from rearranging sums until they spill out of registers."""
    kind = register.raw.type
    signature = ir.FunctionType(kind, [kind])
    return Value(builder().asm(signature, "", "=x,0", [register.raw], side_effect=True))


def dot(total: Value, weights: Value, inputs: Value) -> Value:
    return total + _widen(_pairs(weights, inputs))


def scaled_dot(
    codes: Sequence[Value], zero_term: Value, inputs: Iterator[Value], factors: Value
) -> Value:
    pairs = zero_term.bits_as(I16)
    for weights, values in zip(codes, inputs, strict=True):
        pairs += _pairs(weights, values)
    return _widen(pairs, factors.bits_as(I16))


def zero_term(bits: int, terms: Value) -> Value:
    """Below 8 bits, it is a sum for each of the two pairs in a word."""
    if bits == 8:
        return terms.sum()
    low = (terms & constants(I32, [-1, -1, 0, 0] * (LANES // 4))).sum()
    return low & 0xFFFF | (terms.sum() - low) << 16


def dots(
    bits: int,
    codes: Iterator[Value],
    rows: Sequence[Pointer],
    words: int,
    zero_terms: list[Value] | None,
) -> list[Value]:
    """Small codes leave room to add several words in 16 bits, which saves widening each."""
    if zero_terms and bits < 8:
        # A sum may wrap around on the way, but with the zero taken off it ends within 16 bits.
        return _add_in_pairs(codes, rows, range(words), zero_terms)
    zeros = [splat(I32, 0)] * len(rows)
    totals = zero_terms or zeros
    for run in batched(range(words), max(1, 128 >> bits), strict=False):
        sums = _add_in_pairs(codes, rows, run, zeros)
        totals = [total + more for total, more in zip(totals, sums, strict=True)]
    return totals


def _add_in_pairs(
    codes: Iterator[Value], rows: Sequence[Pointer], words: Sequence[int], starts: Sequence[Value]
) -> list[Value]:
    pairs = [[half.bits_as(I16) for half in split(start, REGISTER_LANES)] for start in starts]
    for word in words:
        halves = split(next(codes), REGISTER_LANES)
        for own, row in zip(pairs, rows, strict=True):
            inputs = row[word].broadcast(REGISTER_LANES)
            for n, half in enumerate(halves):
                own[n] = _in_order(own[n] + _pairs(half, inputs))
    return [joined([_widen(half) for half in own]) for own in pairs]
