"""What a kernel is, and what it is given when it runs."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, ClassVar

from glasschat.engine.backends.cpu.jit.isa import Isa
from glasschat.engine.backends.cpu.jit.language import F32, I64, LANES, Operand, Pointer, Value

STREAMS = 4  # a matrix is read at this many places at once
UNIT_ROWS = STREAMS * LANES  # so its rows, and the results they give, are padded to this


class TokenField(IntEnum):
    """The columns of a pass's table of tokens. All but the first are addresses."""

    POSITION = 0
    BLOCKS = 1  # its sequence's table of cache blocks
    HIDDEN = 2  # a float for each position, negative where it may not look
    STATE_BEFORE = 3  # the recurrent state that it reads
    STATE_AFTER = 4  # the one that it writes, which may be the same


@dataclass(frozen=True)
class Work:
    """One unit of an operation over `tokens` rows."""

    token_table: Pointer
    names: tuple[str, ...]
    operands: Pointer  # an (address or number, floats per row) pair for each name
    unit: Value
    tokens: Value

    def _pair(self, name: str) -> Pointer:
        if name not in self.names:
            raise TypeError(f"{name!r} is not one of the kernel's operands, {self.names}")
        return self.operands + 2 * self.names.index(name)

    def number(self, name: str) -> Value:
        return self._pair(name)[0]

    def array(self, name: str, element: Any = F32) -> Pointer:
        return Pointer.to(element, self.number(name))

    def row(self, name: str, token: Operand | None = None) -> Pointer:
        """An operand's row for `token`, which is by default the unit."""
        return self.array(name) + self._pair(name)[1] * (self.unit if token is None else token)

    def of_token(self, field: TokenField, token: Value) -> Value:
        return self.token_table[token * len(TokenField) + field]


class Kernel(ABC):
    """Subclasses are frozen dataclasses: their fields are compiled in as constants."""

    operands: ClassVar[tuple[str, ...]] = ()  # what each call must give, by name

    @abstractmethod
    def emit(self, isa: Isa, work: Work) -> None: ...

    def entry(self, isa: Isa, table: Value, operands: Value, unit: Value, tokens: Value) -> None:
        work = Work(Pointer.to(I64, table), self.operands, Pointer.to(I64, operands), unit, tokens)
        self.emit(isa, work)


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def row_stride(width: int) -> int:
    """Floats per row of a buffer. The spare line keeps rows out of each other's cache sets."""
    return round_up(width, UNIT_ROWS) + LANES
