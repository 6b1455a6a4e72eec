"""Multiplying by a weight matrix.

A unit of work is one strip from each quarter of the matrix, for some of the tokens. A thread that
goes from unit to unit so reads four long streams, which a core fetches faster than one.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

from glasschat.engine.backends.cpu.jit.isa import Isa
from glasschat.engine.backends.cpu.jit.language import (
    F32,
    I8,
    I32,
    I64,
    LANES,
    Pointer,
    Value,
    loop,
    minimum,
)
from glasschat.engine.backends.cpu.kernels import block_inputs
from glasschat.engine.backends.cpu.kernels.block_formats import BlockFormat
from glasschat.engine.backends.cpu.kernels.block_tile import BLOCK_TOKEN_COUNTS, BlockTile
from glasschat.engine.backends.cpu.kernels.formats import (
    GROUP,
    FloatFormat,
    Format,
    IntegerFormat,
)
from glasschat.engine.backends.cpu.kernels.kernel import (
    STREAMS,
    UNIT_ROWS,
    Kernel,
    Work,
    round_up,
    row_stride,
)
from glasschat.engine.backends.cpu.kernels.routing import GroupField
from glasschat.engine.backends.cpu.kernels.tile import (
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

    A strip of floats, or of blocks, is just those. A strip of integers is: the `wide` columns kept
    in float16, the steps, and a float32 scale for each row. The input that meets
    it is laid out to match: the wide values, the bytes, and then their scale and sum.
    """

    format: Format | BlockFormat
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
        if isinstance(self.format, BlockFormat):
            return self.steps // self.format.block_steps * self.format.block_bytes
        return self.steps_end + (LANES * 4 if isinstance(self.format, IntegerFormat) else 0)

    @property
    def input_width(self) -> int:
        if isinstance(self.format, FloatFormat):
            return self.columns
        if isinstance(self.format, BlockFormat):
            return block_inputs.input_width(self.steps)
        return self.wide + self.steps * GROUP // 4 + 2


@dataclass(frozen=True)
class Share:
    """What one unit multiplies: a strip from each stream of a matrix, by some rows."""

    strips: Pointer
    bias: Pointer
    strip: Value  # in the first stream
    tokens: Value
    input_row: Callable[[Value], Value]  # of each of those tokens
    result_row: Callable[[Value], Value]


@dataclass(frozen=True)
class Linear(Kernel):
    """`stream_strips` is how many strips are in a stream. The bias is read only if `biased`."""

    layout: Layout
    biased: bool
    operands: ClassVar[tuple[str, ...]] = ("result", "x", "strips", "stream_strips", "bias")

    def share(self, work: Work) -> Share:
        batches = (work.tokens + (UNIT_TOKENS - 1)) // UNIT_TOKENS
        earlier = work.unit % batches * UNIT_TOKENS
        return Share(
            work.array("strips", I8),
            work.array("bias"),
            strip=work.unit // batches,
            tokens=minimum(work.tokens - earlier, UNIT_TOKENS),
            input_row=lambda token: earlier + token,
            result_row=lambda token: earlier + token,
        )

    def input_rows(self, work: Work, share: Share, first: Value, size: int) -> list[Pointer]:
        """At fixed distances, so that one register points to them all."""
        stride = row_stride(self.layout.input_width)
        start = work.array("x") + share.input_row(first) * stride
        return [start + token * stride for token in range(size)]

    def emit(self, isa: Isa, work: Work) -> None:
        form = self.layout.format
        if isinstance(form, BlockFormat):
            self._emit_blocks(isa, work, form)
        else:
            self._emit_steps(isa, work, form)

    def _emit_blocks(self, isa: Isa, work: Work, form: BlockFormat) -> None:
        share = self.share(work)
        apart = work.number("stream_strips")
        strip_bytes = self.layout.strip_bytes
        start = share.strips + share.strip * strip_bytes
        tile = BlockTile(isa, form, self.layout.steps, start, apart * strip_bytes)
        totals = Pointer.local(F32, UNIT_TOKENS * UNIT_ROWS)
        for earlier in loop(share.tokens, step=UNIT_TOKENS):  # an expert may have more
            tokens = minimum(share.tokens - earlier, UNIT_TOKENS)
            for first, size in token_tiles(tokens, isa.integer_sums, BLOCK_TOKEN_COUNTS):
                rows = self.input_rows(work, share, earlier + first, size)
                tile.multiply(rows, totals + first * UNIT_ROWS)
            for token in loop(tokens):
                (row,) = self.input_rows(work, share, earlier + token, 1)
                own = totals + token * UNIT_ROWS
                tile.refine(row, own)
                result = work.row("result", share.result_row(earlier + token))
                for stream in loop(STREAMS):
                    strip = share.strip + stream * apart
                    self._store(share, result, strip, own.load(stream * LANES))

    def _store(self, share: Share, result: Pointer, strip: Value, total: Value) -> None:
        at = strip * LANES
        result.store(at, total + share.bias.load(at) if self.biased else total)

    def _emit_steps(self, isa: Isa, work: Work, form: Format) -> None:
        layout = self.layout
        room = isa.integer_sums if isinstance(form, IntegerFormat) else isa.float_sums
        share = self.share(work)
        apart = work.number("stream_strips")
        for first, size in token_tiles(share.tokens, room if room < 12 else room // 2):
            inputs = self.input_rows(work, share, first, size)
            for stream, count in strip_tiles(STREAMS, size, room):
                strip = share.strip + stream * apart
                start = share.strips + strip * layout.strip_bytes
                sums = self._tile(isa, form, start, count, apart * layout.strip_bytes, inputs)
                for token, totals in enumerate(sums):
                    result = work.row("result", share.result_row(first + token))
                    for n, total in enumerate(totals):
                        self._store(share, result, strip + n * apart, total)

    def _tile(
        self,
        isa: Isa,
        form: Format,
        start: Pointer,
        count: int,
        spacing: Value,
        rows: list[Pointer],
    ) -> Sums:
        layout = self.layout

        def strips(form: Format, offset: int) -> Strips:
            return Strips(form, start + offset, count, spacing, isa.prefetch_bytes)

        narrow = [row + layout.wide for row in rows]
        sums = multiply(isa, strips(form, layout.steps_start), narrow, layout.steps)
        if isinstance(form, IntegerFormat):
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


@dataclass(frozen=True)
class ExpertLinear(Linear):
    """A unit is one strip from each stream of one expert, for all the rows that chose it."""

    height: int  # of one expert's matrix
    choices_per_input: int  # how many results each row of `x` has
    operands = (*Linear.operands, "rows", "groups")

    def share(self, work: Work) -> Share:
        apart = work.number("stream_strips")
        group = work.array("groups", I64) + work.unit // apart * len(GroupField)
        expert = group[GroupField.EXPERT]
        rows = work.array("rows", I64) + group[GroupField.FIRST]
        return Share(
            work.array("strips", I8) + expert * apart * (STREAMS * self.layout.strip_bytes),
            work.array("bias") + expert * self.height,
            strip=work.unit % apart,
            tokens=group[GroupField.ROWS],
            input_row=lambda token: rows[token] // self.choices_per_input,
            result_row=lambda token: rows[token],
        )

    def input_rows(self, work: Work, share: Share, first: Value, size: int) -> list[Pointer]:
        return [work.row("x", share.input_row(first + token)) for token in range(size)]
