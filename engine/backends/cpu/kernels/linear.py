"""Multiplying by a weight matrix, one panel of 32 rows to a unit of work."""

from dataclasses import dataclass

from glasschat.engine.backends.cpu.jit.isa import Isa
from glasschat.engine.backends.cpu.jit.language import F32, I8, I32, LANES, Pointer, Value
from glasschat.engine.backends.cpu.kernels.formats import (
    GROUP,
    PANEL_ROWS,
    PANEL_STRIPS,
    FloatFormat,
    Format,
    IntegerFormat,
)
from glasschat.engine.backends.cpu.kernels.kernel import Kernel, Work, round_up, row_stride
from glasschat.engine.backends.cpu.kernels.tile import (
    GROUPED_INPUT_WORDS,
    Strips,
    Sums,
    multiply,
    strip_tiles,
    token_tiles,
)

PREFETCH_BYTES = 6144
WIDE_FORMAT = FloatFormat("F16")
MAX_ROTATION = 256


@dataclass(frozen=True)
class Layout:
    """How a matrix is packed.

    A panel of floats is just its steps. A panel of integers is: the `wide` columns that are kept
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
        return self.wide * PANEL_STRIPS * WIDE_FORMAT.strip_bytes

    @property
    def steps_end(self) -> int:
        return self.steps_start + self.steps * PANEL_STRIPS * self.format.strip_bytes

    @property
    def panel_bytes(self) -> int:
        row_scales = isinstance(self.format, IntegerFormat) and not self.format.grouped
        return self.steps_end + row_scales * PANEL_ROWS * 4

    @property
    def input_width(self) -> int:
        if isinstance(self.format, FloatFormat):
            return self.columns
        if self.format.grouped:
            return self.wide + self.steps * GROUPED_INPUT_WORDS
        return self.wide + self.steps * GROUP // 4 + 2


@dataclass(frozen=True)
class Linear(Kernel):
    """Operands: result, input, panels and, if `biased`, the bias."""

    layout: Layout
    biased: bool

    def emit(self, isa: Isa, work: Work) -> None:
        layout, form = self.layout, self.layout.format
        room = isa.float_sums
        if isinstance(form, IntegerFormat):
            room = isa.integer_sums // (1 + form.grouped)
        panel = work.row(2, 0).of(I8) + work.unit * layout.panel_bytes
        stride = row_stride(layout.input_width)
        for first, size in token_tiles(work.tokens, room if room < 12 else room // PANEL_STRIPS):
            inputs = [work.row(1, 0) + first * stride + token * stride for token in range(size)]
            for strip, count in strip_tiles(PANEL_STRIPS, size, room):
                for token, row in enumerate(self._tile(isa, panel, strip, count, inputs)):
                    for n, total in enumerate(row):
                        at = work.unit * PANEL_ROWS + (strip + n) * LANES
                        result = total + work.row(3, 0).load(at) if self.biased else total
                        work.row(0, first + token).store(at, result)

    def _tile(
        self, isa: Isa, panel: Pointer, strip: Value, count: int, rows: list[Pointer]
    ) -> Sums:
        layout, form = self.layout, self.layout.format

        def strips(form: Format, offset: int) -> Strips:
            start = panel + offset + strip * form.strip_bytes
            return Strips(form, start, count, PANEL_STRIPS * form.strip_bytes, PREFETCH_BYTES)

        narrow = [row + layout.wide for row in rows]
        sums = multiply(isa, strips(form, layout.steps_start), narrow, layout.steps)
        if isinstance(form, IntegerFormat) and not form.grouped:
            # A code stands for (2·code - top) times its row's scale.
            top = (1 << form.bits) - 1 - 2 * isa.code_shift(form.bits)
            scales = (panel + layout.steps_end).of(F32) + strip * LANES
            (scales.of(I8) + PREFETCH_BYTES).prefetch()
            for token, row in enumerate(rows):
                scale, total = row[layout.input_width - 2], row.of(I32)[layout.input_width - 1]
                sums[token] = [
                    (dot * 2 - total * top).convert("sitofp", F32) * scales.load(n * LANES) * scale
                    for n, dot in enumerate(sums[token])
                ]
        if layout.wide:
            sums = multiply(isa, strips(WIDE_FORMAT, 0), rows, layout.wide, sums)
        return sums
