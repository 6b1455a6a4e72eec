"""Repacking quantised blocks into strips. No weight changes, so nothing is calibrated or stored."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from glasschat.engine.backends.cpu.jit.isa import Isa
from glasschat.engine.backends.cpu.jit.language import LANES
from glasschat.engine.backends.cpu.kernels.formats import GROUP
from glasschat.engine.backends.cpu.kernels.repack import CHUNK_WORDS, Repack
from glasschat.engine.backends.cpu.quantise.block_types import BLOCK_TYPES, BlockType, Field
from glasschat.engine.backends.cpu.runtime.direct import run_kernel
from glasschat.engine.backends.cpu.runtime.packed import Matrix, by_expert, pad_to
from glasschat.weights.tensors import Tensor

BAND_BYTES = 1 << 20  # read at a time, so that they are still in the cache when repacked
CHUNK_BYTES = 4 * CHUNK_WORDS


class _Target(NamedTuple):
    """A vector of a packed block."""

    lane_bytes: int
    sources: dict[int, int]  # for each bit of a lane, the bit of the file's block
    flipped: int = 0


def _positions(field: Field, number: int) -> list[int]:
    return [position for part in field for position in part.positions(number)]


def _scales(kind: BlockType) -> Iterator[_Target]:
    size = 1 if kind.format.power_scale else 2
    for number in range(1 + kind.format.has_offset):
        first = 8 * (kind.scale_start + number * size)
        yield _Target(size, dict(enumerate(range(first, first + 8 * size))))


def _planes(kind: BlockType, step: int) -> Iterator[_Target]:
    planes: list[dict[int, int]] = [{} for _ in range(kind.format.bits)]
    for word, pieces in enumerate(kind.format.codes.pieces()):
        for byte in range(4):
            code = _positions(kind.codes, step * GROUP + 4 * word + byte)
            for plane, at, first, length in pieces:
                planes[plane].update(enumerate(code[first : first + length], 8 * byte + at))
    for sources in planes:
        yield _Target(4, sources, 0x80808080 if kind.signed_codes else 0)


def _factors(kind: BlockType, step: int) -> Iterator[_Target]:
    groups = kind.format.groups
    for group in range(step * groups, (step + 1) * groups):
        for field in filter(None, (kind.factors, kind.offset_factors)):
            sources = dict(enumerate(_positions(field, group)))
            yield _Target(1, sources, 0x80 if kind.signed_factors else 0)


def _targets(kind: BlockType) -> Iterator[_Target]:
    if not kind.factors:
        yield from _planes(kind, 0)
    yield from _scales(kind)
    for step in range(kind.format.block_steps if kind.factors else 0):
        yield from _planes(kind, step)
        yield from _factors(kind, step)


class _Tables(NamedTuple):
    """What `Repack` follows."""

    chunks: NDArray[np.int64]
    targets: NDArray[np.uint32]
    moves: NDArray[np.uint32]


@cache
def _tables(kind: BlockType) -> _Tables:
    # Chunks line up with the codes, so that whole words move, and never reach outside the block.
    first = -(-kind.codes[0].start % CHUNK_BYTES)
    starts = np.arange(first, kind.size, CHUNK_BYTES).clip(0, kind.size - CHUNK_BYTES)
    targets = []
    moves = []
    for target in _targets(kind):
        masks: dict[tuple[int, int], int] = defaultdict(int)
        for bit, source in target.sources.items():
            chunk = (source // 8 - first) // CHUNK_BYTES
            word, source_bit = divmod(source - 8 * int(starts[chunk]), 32)
            masks[chunk * CHUNK_WORDS + word, source_bit - bit] |= 1 << bit
        targets.append((target.lane_bytes, target.flipped, len(masks)))
        for (word, right), mask in masks.items():
            moves.append((word, max(right, 0), max(-right, 0), mask))
    return _Tables(starts, np.array(targets, np.uint32), np.array(moves, np.uint32))


def repack(matrix: Matrix, tensor: Tensor, isa: Isa) -> None:
    """`tensor` holds the matrix's rows, all in one of `BLOCK_TYPES`."""
    (run,) = tensor.block_runs()
    kind = BLOCK_TYPES[run.kind]
    tables = _tables(kind)
    row_blocks = matrix.layout.steps // kind.format.block_steps
    operands: dict[str, NDArray[Any] | int] = {
        "row_blocks": row_blocks,
        "block_bytes": kind.size,
        "chunk_count": len(tables.chunks),
        "target_count": len(tables.targets),
        **tables._asdict(),
    }
    row_bytes = row_blocks * kind.size
    height = max(1, BAND_BYTES // (row_bytes * LANES)) * LANES
    for expert, weights in by_expert(matrix, tensor):
        for first in range(0, expert.rows, height):
            rows = weights.blocks(first, min(first + height, expert.rows))
            strips = expert.strips_of(first, len(rows))
            rows = np.ascontiguousarray(pad_to(rows, len(strips) * LANES, row_bytes))
            run_kernel(Repack(), isa, len(strips), strips=strips, rows=rows, **operands)
