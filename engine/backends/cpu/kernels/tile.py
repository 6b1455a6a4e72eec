"""The one inner loop. Every matrix product, attention's two included, is made of these tiles.

A tile keeps tokens × strips running sums in registers. A token's inputs are broadcast against a
vector of 16 rows, so no sum crosses lanes, and each is added up in the same order whatever the
tile's size. That is why logits do not depend on batch size, chunking or threads.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from glasschat.engine.backends.cpu.jit.isa import Isa
from glasschat.engine.backends.cpu.jit.language import (
    F32,
    I32,
    VECTOR_BYTES,
    Operand,
    Pointer,
    Value,
    Variable,
    loop,
    repeat_while,
    splat,
)
from glasschat.engine.backends.cpu.kernels.formats import GROUP, Format, IntegerFormat

Sums = list[list[Value]]  # [token][strip]
Pointers = Sequence[Pointer]
TOKEN_COUNTS = (12, 8, 7, 6, 5, 4, 3, 2, 1)
GROUPED_INPUT_WORDS = GROUP // 4 + 2  # a group's bytes, their scale, and their scaled sum


@dataclass(frozen=True)
class Strips:
    """`count` strips of weights. Each is read straight through, which memory is quickest at."""

    format: Format
    start: Pointer
    count: int
    spacing: Operand  # in bytes
    prefetch: Operand  # how many bytes ahead to ask memory for


def token_tiles(tokens: Value, most: int) -> Iterator[tuple[Value, int]]:
    """Cover `tokens` rows with (first, size), in tiles as large as possible."""
    first = Variable(0)
    for size in TOKEN_COUNTS:
        if size <= most:
            with repeat_while(lambda size=size: first.value + size <= tokens):  # type: ignore[misc]
                yield first.value, size
                first.value += size


def strip_tiles(strips: int, tokens: int, sums: int) -> Iterator[tuple[Value, int]]:
    """Cover `strips` strips with (first, count), as many at once as the registers hold."""
    spare = sums // 6  # for weights, which stay in registers while several tokens use them
    fitting = (n for n in (2, 4) if n * tokens + (tokens > 1) * max(0, n - spare) <= sums)
    count = max((n for n in fitting if n <= strips), default=1)
    whole = strips - strips % count
    for first in loop(whole, step=count):
        yield first, count
    for first in loop(strips, whole) if whole < strips else ():
        yield first, 1


def multiply(
    isa: Isa,
    weights: Strips,
    inputs: Sequence[Pointer],
    steps: Operand,
    initial: Sums | None = None,
) -> Sums:
    """`initial` + inputs × weights. The sums of an ungrouped integer format stay integers."""
    form = weights.format
    grouped = isinstance(form, IntegerFormat) and form.grouped
    zero = splat(I32 if isinstance(form, IntegerFormat) and not grouped else F32, 0)
    sums = [[Variable(v) for v in row] for row in initial or [[zero] * weights.count] * len(inputs)]
    for step in loop(steps):
        start = weights.start + step * form.step_bytes
        strips = [start + strip * weights.spacing for strip in range(weights.count)]
        lines = range(0, form.step_bytes, VECTOR_BYTES)
        ahead = [strip + weights.prefetch + line for line in lines for strip in strips]
        totals = [[total.value for total in row] for row in sums]
        if isinstance(form, IntegerFormat) and grouped:
            words = [row + step * GROUPED_INPUT_WORDS for row in inputs]
            totals = _grouped_step(isa, form, strips, ahead, words, totals)
        else:
            words = [row + step * form.words for row in inputs]
            totals = _step(isa, form, strips, ahead, words, totals)
        for row, results in zip(sums, totals, strict=True):
            for total, result in zip(row, results, strict=True):
                total.value = result
    return [[total.value for total in row] for row in sums]


def _step(
    isa: Isa, form: Format, strips: Pointers, ahead: Pointers, inputs: Pointers, sums: Sums
) -> Sums:
    integer = isinstance(form, IntegerFormat)
    accumulate = (
        partial(isa.dot, form.bits) if isinstance(form, IntegerFormat) else isa.multiply_add
    )
    sums = list(sums)
    for word, vectors in enumerate(zip(*(form.unpack(isa, s) for s in strips), strict=True)):
        # Spread out: a burst of prefetches fills the CPU's queue and stalls the arithmetic.
        for line in ahead[len(ahead) * word // form.words : len(ahead) * (word + 1) // form.words]:
            line.prefetch()
        for token, row in enumerate(inputs):
            x = row.of(I32 if integer else F32)[word].broadcast()
            sums[token] = [accumulate(s, w, x) for s, w in zip(sums[token], vectors, strict=True)]
    return sums


def _grouped_step(
    isa: Isa, form: IntegerFormat, strips: Pointers, ahead: Pointers, inputs: Pointers, sums: Sums
) -> Sums:
    """Σ (scale·code + offset)·x = scale·Σ code·x + offset·Σ x"""
    dots = _step(isa, form, strips, ahead, inputs, [[splat(I32, 0)] * len(strips)] * len(inputs))
    for strip, step in enumerate(strips):
        scale, offset = form.scale_and_offset(isa, step)
        for token, row in enumerate(inputs):
            dot = dots[token][strip].convert("sitofp", F32)
            total = isa.multiply_add(sums[token][strip], dot, scale * row[form.words])
            sums[token][strip] = isa.multiply_add(total, offset, row[form.words + 1])
    return sums
