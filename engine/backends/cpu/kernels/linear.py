"""Multiplying by a weight matrix.

A unit of work is one strip from each quarter of the matrix, for some of the tokens. A thread that
goes from unit to unit so reads four long streams, which a core fetches faster than one.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import ClassVar

from glasschat.engine.backends.cpu.jit.isa import Isa
from glasschat.engine.backends.cpu.jit.language import (
    F32,
    I8,
    I64,
    LANES,
    VECTOR_BYTES,
    Pointer,
    Value,
    index,
    loop,
    minimum,
)
from glasschat.engine.backends.cpu.kernels import block_inputs
from glasschat.engine.backends.cpu.kernels.block_formats import BlockFormat
from glasschat.engine.backends.cpu.kernels.block_tile import BLOCK_TOKEN_COUNTS, BlockTile
from glasschat.engine.backends.cpu.kernels.formats import FloatFormat
from glasschat.engine.backends.cpu.kernels.kernel import (
    STREAMS,
    UNIT_ROWS,
    Kernel,
    Work,
    round_up,
    row_stride,
)
from glasschat.engine.backends.cpu.kernels.routing import GroupField
from glasschat.engine.backends.cpu.kernels.scaled_format import (
    INPUT_WORDS,
    ScaledFormat,
    block_count,
)
from glasschat.engine.backends.cpu.kernels.scaled_tile import TILE_TOKENS, ScaledTile
from glasschat.engine.backends.cpu.kernels.tile import (
    Strips,
    Sums,
    multiply,
    strip_tiles,
    token_tiles,
)

UNIT_TOKENS = 48
WIDE_FORMAT = FloatFormat("F16")


@dataclass(frozen=True)
class Layout:
    """How a matrix is packed.

    A strip of floats, or of blocks, is just those. A converted strip ends in its `wide` columns,
    kept in float16. The input that meets it is the wide values, the steps, and each block's scale.
    """

    format: FloatFormat | ScaledFormat | BlockFormat
    columns: int
    wide: int = 0

    @property
    def padded_columns(self) -> int:
        return round_up(self.columns, self.format.columns)

    @property
    def steps(self) -> int:
        return self.padded_columns // self.format.columns

    @property
    def wide_start(self) -> int:
        assert isinstance(self.format, ScaledFormat)
        return self.format.scales_start(self.steps) + VECTOR_BYTES

    @property
    def strip_bytes(self) -> int:
        if isinstance(self.format, BlockFormat):
            return self.steps // self.format.block_steps * self.format.block_bytes
        if isinstance(self.format, ScaledFormat):
            return self.wide_start + self.wide // WIDE_FORMAT.columns * WIDE_FORMAT.step_bytes
        return self.steps * self.format.step_bytes

    @property
    def input_width(self) -> int:
        if isinstance(self.format, FloatFormat):
            return self.columns
        if isinstance(self.format, BlockFormat):
            return block_inputs.input_width(self.steps)
        return self.wide + self.steps * INPUT_WORDS + block_count(self.steps)


@dataclass(frozen=True)
class Share:
    """What one unit multiplies: a strip from each stream of a matrix, by some rows."""

    strips: Pointer
    bias: Pointer
    strip: Value  # in the first stream
    tokens: Value
    input_row: Callable[[Value], Value]  # of each of those tokens
    result_row: Callable[[Value], Value]

    def batches(self, most: int) -> Iterator[tuple[Value, Value]]:
        """(first, count) of as many tokens as a tile has room for."""
        for first in loop(self.tokens, step=most):
            yield first, minimum(self.tokens - first, most)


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
        elif isinstance(form, ScaledFormat):
            self._emit_scaled(isa, work, form)
        else:
            share = self.share(work)
            self._add_floats(isa, work, share, index(0), share.tokens, None)

    def _emit_blocks(self, isa: Isa, work: Work, form: BlockFormat) -> None:
        share = self.share(work)
        apart = work.number("stream_strips")
        strip_bytes = self.layout.strip_bytes
        start = share.strips + share.strip * strip_bytes
        tile = BlockTile(isa, form, self.layout.steps, start, apart * strip_bytes)
        totals = Pointer.local(F32, UNIT_TOKENS * UNIT_ROWS)
        for earlier, tokens in share.batches(UNIT_TOKENS):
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

    def _emit_scaled(self, isa: Isa, work: Work, form: ScaledFormat) -> None:
        layout = self.layout
        share = self.share(work)
        spacing = work.number("stream_strips") * layout.strip_bytes
        start = share.strips + share.strip * layout.strip_bytes
        tile = ScaledTile(isa, form, layout.steps, start, spacing)
        inputs = Pointer.local(I64, TILE_TOKENS)
        totals = Pointer.local(F32, TILE_TOKENS * UNIT_ROWS)
        for earlier, tokens in share.batches(TILE_TOKENS):
            for token in loop(tokens):
                (row,) = self.input_rows(work, share, earlier + token, 1)
                inputs[token] = (row + layout.wide).address
            tile.multiply(inputs, tokens, totals)
            self._add_floats(isa, work, share, earlier, tokens, totals)

    def _add_floats(
        self,
        isa: Isa,
        work: Work,
        share: Share,
        earlier: Value,
        tokens: Value,
        rest: Pointer | None,
    ) -> None:
        """Multiply by the columns that are floats, add the totals of the `rest`, and store."""
        layout = self.layout
        if isinstance(layout.format, FloatFormat):
            form = layout.format
            offset = 0
            steps = layout.steps
        else:
            form = WIDE_FORMAT
            offset = layout.wide_start
            steps = layout.wide // WIDE_FORMAT.columns
        room = isa.float_sums
        most_tokens = room if room < 12 else room // 2  # many registers hold two strips' sums
        apart = work.number("stream_strips")
        for first, size in token_tiles(tokens, most_tokens):
            inputs = self.input_rows(work, share, earlier + first, size)
            for stream, count in strip_tiles(STREAMS, size, room):
                strip = share.strip + stream * apart
                start = share.strips + strip * layout.strip_bytes + offset
                weights = Strips(form, start, count, apart * layout.strip_bytes, isa.prefetch_bytes)
                corner = first * UNIT_ROWS + stream * LANES
                initial = _load_tile(rest + corner, size, count) if rest else None
                for token, totals in enumerate(multiply(isa, weights, inputs, steps, initial)):
                    result = work.row("result", share.result_row(earlier + first + token))
                    for n, total in enumerate(totals):
                        self._store(share, result, strip + n * apart, total)


def _load_tile(totals: Pointer, tokens: int, strips: int) -> Sums:
    rows = (totals + token * UNIT_ROWS for token in range(tokens))
    return [[row.load(strip * LANES) for strip in range(strips)] for row in rows]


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
