"""Multiplying by a weight matrix.

A unit of work is one strip from each quarter of the matrix, for some of the tokens. A thread that
goes from unit to unit so reads four long streams, which a core fetches faster than one.
"""

from dataclasses import dataclass

from glasschat.engine.backends.cpu.jit.isa import Isa
from glasschat.engine.backends.cpu.jit.language import F32, I8, I32, LANES, Pointer, Value, minimum
from glasschat.engine.backends.cpu.kernels.formats import (
    GROUP,
    FloatFormat,
    Format,
    IntegerFormat,
)
from glasschat.engine.backends.cpu.kernels.kernel import STREAMS, Kernel, Work, round_up, row_stride
from glasschat.engine.backends.cpu.kernels.tile import (
    GROUPED_INPUT_WORDS,
    Strips,
    Sums,
    multiply,
    strip_tiles,
    token_tiles,
)

UNIT_TOKENS = 48
WIDE_FORMAT = FloatFormat("F16")
MAX_ROTATION = 256


@dataclass(frozen=True)
class Layout:
    """How a matrix is packed.

    A strip of floats is just its steps. A strip of integers is: the `wide` columns that are kept
    in float16, the steps, and, unless grouped, a float32 scale for each row. The input that meets
    it is laid out to match: the wide values, the bytes, and then their scale and sum.
    """

    format: Format
    columns: int
    wide: int = 0

    @property
    def padded_columns(self) -> int:
        return round_up(self.columns, self.format.columns)

    @property
    def steps(self) -> int:
        return self.padded_columns // self.format.columns

    @property
    def rotation(self) -> int:
        """The size of the blocks of columns that are mixed before rounding."""
        return min(self.padded_columns & -self.padded_columns, MAX_ROTATION)

    @property
    def steps_start(self) -> int:
        return self.wide // WIDE_FORMAT.columns * WIDE_FORMAT.step_bytes

    @property
    def steps_end(self) -> int:
        return self.steps_start + self.steps * self.format.step_bytes

    @property
    def strip_bytes(self) -> int:
        row_scales = isinstance(self.format, IntegerFormat) and not self.format.grouped
        return self.steps_end + row_scales * LANES * 4

    @property
    def input_width(self) -> int:
        if isinstance(self.format, FloatFormat):
            return self.columns
        if self.format.grouped:
            return self.wide + self.steps * GROUPED_INPUT_WORDS
        return self.wide + self.steps * GROUP // 4 + 2


@dataclass(frozen=True)
class Linear(Kernel):
    """Operands: result, input, strips, how many are in a stream and, if `biased`, the bias."""

    layout: Layout
    biased: bool

    def emit(self, isa: Isa, work: Work) -> None:
        layout, form = self.layout, self.layout.format
        room = isa.float_sums
        if isinstance(form, IntegerFormat):
            room = isa.integer_sums // (1 + form.grouped)
        stride, units = row_stride(layout.input_width), work.number(3)
        batches = (work.tokens + (UNIT_TOKENS - 1)) // UNIT_TOKENS
        earlier = work.unit % batches * UNIT_TOKENS
        tokens = minimum(work.tokens - earlier, UNIT_TOKENS)
        for offset, size in token_tiles(tokens, room if room < 12 else room // 2):
            first = earlier + offset
            inputs = [work.row(1, 0) + first * stride + token * stride for token in range(size)]
            for stream, count in strip_tiles(STREAMS, size, room):
                strip = work.unit // batches + stream * units
                start = work.row(2, 0).of(I8) + strip * layout.strip_bytes
                sums = self._tile(isa, start, count, units * layout.strip_bytes, inputs)
                for token, row in enumerate(sums):
                    for n, total in enumerate(row):
                        at = (strip + n * units) * LANES
                        result = total + work.row(4, 0).load(at) if self.biased else total
                        work.row(0, first + token).store(at, result)

    def _tile(
        self, isa: Isa, start: Pointer, count: int, spacing: Value, rows: list[Pointer]
    ) -> Sums:
        layout, form = self.layout, self.layout.format

        def strips(form: Format, offset: int) -> Strips:
            return Strips(form, start + offset, count, spacing, isa.prefetch_bytes)

        narrow = [row + layout.wide for row in rows]
        sums = multiply(isa, strips(form, layout.steps_start), narrow, layout.steps)
        if isinstance(form, IntegerFormat) and not form.grouped:
            # A code stands for (2·code - top) times its row's scale.
            top = (1 << form.bits) - 1 - 2 * isa.code_shift(form.bits)
            ends = [start + n * spacing + layout.steps_end for n in range(count)]
            scales = [end.of(F32).load() for end in ends]
            for end in ends:
                (end + isa.prefetch_bytes).prefetch()
            for token, row in enumerate(rows):
                scale, total = row[layout.input_width - 2], row.of(I32)[layout.input_width - 1]
                sums[token] = [
                    (dot * 2 - total * top).convert("sitofp", F32) * row_scales * scale
                    for dot, row_scales in zip(sums[token], scales, strict=True)
                ]
        if layout.wide:
            steps = layout.wide // WIDE_FORMAT.columns
            sums = multiply(isa, strips(WIDE_FORMAT, 0), rows, steps, sums)
        return sums
