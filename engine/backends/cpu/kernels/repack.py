"""Moving the bits of quantised blocks into strips. One kernel serves every type, led by tables."""

from dataclasses import dataclass
from enum import IntEnum

from glasschat.engine.backends.cpu.jit.isa import Isa
from glasschat.engine.backends.cpu.jit.language import (
    I8,
    I16,
    I32,
    I64,
    LANES,
    Pointer,
    Value,
    Variable,
    loop,
    splat,
    when,
)
from glasschat.engine.backends.cpu.kernels.kernel import Kernel, Work

CHUNK_WORDS = 4  # read from a row at a time
MOST_CHUNKS = 16  # of a block


class TargetField(IntEnum):
    """A vector of the result."""

    LANE_BYTES = 0
    FLIPPED = 1  # the bits to invert
    MOVES = 2  # how many of the moves, in order, make it up


class MoveField(IntEnum):
    """Bits that go from one word of a block to one vector, all by the same distance."""

    WORD = 0
    RIGHT = 1
    LEFT = 2
    MASK = 3


@dataclass(frozen=True)
class Repack(Kernel):
    """Repacks as many strips as it is given tokens. `chunks` says where in a block each starts."""

    operands = (
        "strips",
        "rows",
        "row_blocks",
        "block_bytes",
        "chunks",
        "chunk_count",
        "targets",
        "target_count",
        "moves",
    )

    def emit(self, isa: Isa, work: Work) -> None:
        block_bytes = work.number("block_bytes")
        row_bytes = work.number("row_blocks") * block_bytes
        chunks = work.array("chunks", I64)
        chunk_count = work.number("chunk_count")
        words = Pointer.local(I32, MOST_CHUNKS * CHUNK_WORDS * LANES)
        written = Variable(0)
        for strip in loop(work.tokens):
            rows = work.array("rows", I8) + strip * LANES * row_bytes
            for block in loop(row_bytes, step=block_bytes):
                for chunk in loop(chunk_count):
                    target = words + chunk * (CHUNK_WORDS * LANES)
                    _transpose(rows + block + chunks[chunk], row_bytes, target)
                _write_block(work, words, written)


def _transpose(source: Pointer, row_bytes: Value, target: Pointer) -> None:
    """Four words from each of 16 rows become four vectors, with a row to a lane."""
    for first in loop(LANES, step=4):
        rows = ((source + (first + n) * row_bytes).of(I8) for n in range(4))
        a, b, c, d = (row.load().bits_as(I32) for row in rows)
        for word in (0, 2):
            order = [word, word + 4, word + 1, word + 5]
            upper = a.shuffle(order, b)
            lower = c.shuffle(order, d)
            target[first + word * LANES] = upper.shuffle([0, 1, 4, 5], lower)
            target[first + (word + 1) * LANES] = upper.shuffle([2, 3, 6, 7], lower)


def _write_block(work: Work, words: Pointer, written: Variable) -> None:
    strips = work.array("strips", I8)
    moves = work.array("moves", I32)
    targets = work.array("targets", I32)
    done = Variable(0)
    for number in loop(work.number("target_count")):
        target = targets + number * len(TargetField)
        vector = Variable(splat(I32, 0) + target[TargetField.FLIPPED])
        for _ in loop(target[TargetField.MOVES].convert("zext", I64)):
            move = moves + done.value * len(MoveField)
            word = words.load(move[MoveField.WORD].convert("zext", I64) * LANES)
            moved = word >> move[MoveField.RIGHT] << move[MoveField.LEFT]
            vector.value ^= moved & move[MoveField.MASK]
            done.value += 1
        lane_bytes = target[TargetField.LANE_BYTES].convert("zext", I64)
        for size, element in ((4, I32), (2, I16), (1, I8)):
            with when(lane_bytes.equals(size)):
                strips[written.value] = vector.value.convert("trunc", element)
        written.value += lane_bytes * LANES
