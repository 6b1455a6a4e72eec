"""What a kernel is, and what it is given when it runs."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from enum import IntEnum

from glasschat.engine.backends.cpu.jit.isa import Isa
from glasschat.engine.backends.cpu.jit.language import F32, I64, LANES, Operand, Pointer, Value

STREAMS = 4  # a matrix is read at this many places at once
UNIT_ROWS = STREAMS * LANES  # so its rows, and the results they give, are padded to this


class Job(IntEnum):
    """The fields that describe one forward pass."""

    POSITION = 0  # of the first token
    TOKENS = 1
    OUTPUTS = 2  # how many of the last tokens need logits
    BLOCKS = 3  # address of the table of cache blocks
    STAGES_TO_RUN = 4
    STAGES = 5
    STAGE_COUNT = 6
    COUNTERS = 7
    THREADS = 8


@dataclass(frozen=True)
class Work:
    """One unit of an operation over `tokens` rows."""

    job: Pointer
    operands: Pointer  # an (address, floats per row) pair for each
    unit: Value
    tokens: Value

    def number(self, operand: int) -> Value:
        return self.operands[2 * operand]

    def row(self, operand: int, token: Operand | None = None) -> Pointer:
        """An operand's row for `token`, which is by default the unit."""
        stride = self.operands[2 * operand + 1]
        start = Pointer.to(F32, self.number(operand))
        return start + stride * (self.unit if token is None else token)


class Kernel(ABC):
    """Subclasses are frozen dataclasses: their fields are compiled in as constants."""

    @abstractmethod
    def emit(self, isa: Isa, work: Work) -> None: ...

    def entry(self, isa: Isa, job: Value, operands: Value, unit: Value, tokens: Value) -> None:
        self.emit(isa, Work(Pointer.to(I64, job), Pointer.to(I64, operands), unit, tokens))


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def row_stride(width: int) -> int:
    """Floats per row of a buffer. The spare line keeps rows out of each other's cache sets."""
    return round_up(width, UNIT_ROWS) + LANES
