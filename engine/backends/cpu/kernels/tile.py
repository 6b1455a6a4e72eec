"""The inner loop of attention's two products, and of weights that are floats.

A tile keeps tokens × strips running sums in registers. A token's inputs are broadcast against a
vector of 16 rows, so no sum crosses lanes, and each is added up in the same order whatever the
tile's size. That is why logits do not depend on batch size, chunking or threads.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from glasschat.engine.backends.cpu.jit.isa import Isa
from glasschat.engine.backends.cpu.jit.language import (
    Operand,
    Pointer,
    Value,
    Variable,
    loop,
    repeat_while,
    splat,
)
from glasschat.engine.backends.cpu.kernels.formats import FloatFormat, ShortFormat
from glasschat.engine.backends.cpu.kernels.prefetch import lines_for_part

type Sums = list[list[Value]]  # [token][strip]
type Format = FloatFormat | ShortFormat
type Pointers = Sequence[Pointer]
TOKEN_COUNTS = (12, 8, 7, 6, 5, 4, 3, 2, 1)


@dataclass(frozen=True)
class Strips:
    """`count` strips of weights. Each is read straight through, which memory is quickest at."""

    format: Format
    start: Pointer
    count: int
    spacing: Operand  # in bytes
    prefetch: Operand  # how many bytes ahead to ask memory for


def token_tiles(
    tokens: Value, most: int, sizes: Sequence[int] = TOKEN_COUNTS
) -> Iterator[tuple[Value, int]]:
    """Cover `tokens` rows with (first, size), in tiles as large as possible."""
    first = Variable(0)
    for size in sizes:
        if size <= most:
            with repeat_while(lambda size=size: first.value + size <= tokens):  # type: ignore[misc]
                yield first.value, size
                first.value += size


def strip_tiles(strips: int, tokens: int, sums: int) -> Iterator[tuple[Value, int]]:
    """Cover `strips` strips with (first, count), as many at once as the registers hold."""
    spare = sums // 6  # for weights, which stay in registers while several tokens use them

    def fits(count: int) -> bool:
        beyond_spare = max(0, count - spare) if tokens > 1 else 0
        return count <= strips and count * tokens + beyond_spare <= sums

    count = max(filter(fits, (2, 4)), default=1)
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
    """`initial` + inputs × weights"""
    form = weights.format
    zeros = [[splat(form.element, 0)] * weights.count] * len(inputs)
    sums = [[Variable(value) for value in row] for row in initial or zeros]
    for step in loop(steps):
        start = weights.start + step * form.step_bytes
        strips = [start + strip * weights.spacing for strip in range(weights.count)]
        ahead = [strip + weights.prefetch for strip in strips]
        totals = [[total.value for total in row] for row in sums]
        words = [row + step * form.words for row in inputs]
        totals = _step(isa, form, strips, ahead, words, totals)
        for row, results in zip(sums, totals, strict=True):
            for total, result in zip(row, results, strict=True):
                total.value = result
    return [[total.value for total in row] for row in sums]


def _step(
    isa: Isa, form: Format, strips: Pointers, ahead: Pointers, inputs: Pointers, sums: Sums
) -> Sums:
    sums = list(sums)
    for word, vectors in enumerate(zip(*(form.unpack(isa, s) for s in strips), strict=True)):
        for line in lines_for_part(ahead, word, form.words):
            line.prefetch()
        for token, row in enumerate(inputs):
            x = row.of(form.element)[word].broadcast()
            pairs = zip(sums[token], vectors, strict=True)
            sums[token] = [form.accumulate(isa, total, w, x) for total, w in pairs]
    return sums
