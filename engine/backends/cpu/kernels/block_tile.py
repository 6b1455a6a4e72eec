"""The inner loop for quantised blocks.

Each step's integer sums are scaled and added to totals on the stack, which leaves the registers
to the integers. A token's steps are added in the same order whatever else is in the tile.
"""

from collections.abc import Iterator, Sequence

from glasschat.engine.backends.cpu.jit.isa import Isa
from glasschat.engine.backends.cpu.jit.language import (
    F32,
    I32,
    I64,
    LANES,
    Pointer,
    Value,
    loop,
    splat,
)
from glasschat.engine.backends.cpu.kernels.block_formats import BlockFormat
from glasschat.engine.backends.cpu.kernels.block_inputs import (
    STEP_WORDS,
    InputField,
    further_steps,
    step_of,
)
from glasschat.engine.backends.cpu.kernels.kernel import STREAMS, UNIT_ROWS
from glasschat.engine.backends.cpu.kernels.prefetch import lines_for_part

# Few sizes, since a first start waits for each to be compiled.
BLOCK_TOKEN_COUNTS = (8, 4, 2, 1)


class BlockTile:
    """Multiplies one strip from each stream. Totals are [token, stream, row]."""

    def __init__(
        self, isa: Isa, form: BlockFormat, steps: int, start: Pointer, spacing: Value
    ) -> None:
        self._isa = isa
        self._format = form
        self._steps = steps
        self._start = start
        self._spacing = spacing

    def multiply(self, rows: Sequence[Pointer], totals: Pointer) -> None:
        for at in loop(len(rows) * UNIT_ROWS, step=LANES):
            totals.store(at, splat(F32, 0))
        for step in loop(self._steps):
            self._add_step(step, [row + step * STEP_WORDS for row in rows], totals, prefetch=True)

    def refine(self, row: Pointer, totals: Pointer) -> None:
        """Add one token's further steps, while their weights are still in the cache."""
        count, further = further_steps(row, self._steps)
        for number in loop(count[0].convert("zext", I64)):
            inputs = further + number * STEP_WORDS
            self._add_step(step_of(inputs), [inputs], totals, prefetch=False)

    def _add_step(
        self, step: Value, inputs: Sequence[Pointer], totals: Pointer, *, prefetch: bool
    ) -> None:
        isa = self._isa
        form = self._format
        block_start = form.block_start(step)
        step_start = form.step_start(step)
        words = form.words // form.groups
        for stream in loop(STREAMS):
            strip = self._start + stream * self._spacing
            weights = strip + step_start
            levels = form.unpack(isa, weights)
            if prefetch:
                levels = self._prefetching(levels, weights)
            for group in range(form.groups):
                own = [row.of(I32) + group * words for row in inputs]
                sums = (row.of(I32)[InputField.SUMS + group] for row in inputs)
                zero_terms = None if form.has_offset else [term.broadcast() for term in sums]
                dots = isa.dots(form.level_bits, levels, own, words, zero_terms)
                scale, offset = form.scale_and_offset(isa, strip + block_start, weights, group)
                for token, (row, dot) in enumerate(zip(inputs, dots, strict=True)):
                    place = totals + stream * LANES + token * UNIT_ROWS
                    place.store(0, self._scaled(place.load(), dot, row, group, scale, offset))

    def _prefetching(self, levels: Iterator[Value], step: Pointer) -> Iterator[Value]:
        """The same levels, with some of a later step's lines asked for before each."""
        # Steps of whole bytes are long, and do better with a shorter lead.
        ahead = step + self._isa.prefetch_bytes // (2 if self._format.bits == 8 else 1)
        words = self._format.words
        for word in range(words):
            for line in lines_for_part(self._format.lines, word, words):
                (ahead + line).prefetch()
            yield next(levels)

    def _scaled(
        self, total: Value, dot: Value, row: Pointer, group: int, scale: Value, offset: Value | None
    ) -> Value:
        """Σ (scale·level + offset)·x = scale·Σ level·x + offset·Σ x"""
        add = self._isa.multiply_add
        if offset is not None:
            total = add(total, offset, row[InputField.SUMS + group])
        return add(total, dot.convert("sitofp", F32) * row[InputField.SCALE], scale)
