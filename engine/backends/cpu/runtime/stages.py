"""A pass as data: buffers, kernel calls, and the stages that threads go through together."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from glasschat.engine.backends.cpu.kernels.kernel import Kernel
from glasschat.weights.tensors import Floats

type Count = NDArray[np.int64]  # one number, set anew for each pass
UNUSED = 0  # for an operand that this form of a kernel does not read


def new_count() -> Count:
    return np.zeros(1, np.int64)


@dataclass(eq=False)
class Buffer:
    width: int
    rows_per_token: int = 1  # among experts, a token has a row for each of its choices
    kept: bool = False  # read or written from Python, so never lent to another value
    constant: Floats | None = None  # one row that stands for all


@dataclass(frozen=True)
class Rows:
    """Some columns of a buffer."""

    buffer: Buffer
    start: int
    width: int

    @staticmethod
    def new(width: int, rows_per_token: int = 1, *, kept: bool = False) -> Rows:
        return Rows(Buffer(width, rows_per_token, kept), 0, width)

    @staticmethod
    def of(constant: Floats) -> Rows:
        return Rows(Buffer(len(constant), constant=constant), 0, len(constant))


type Operand = Rows | NDArray[Any] | int


class Call:
    def __init__(self, kernel: Kernel, **operands: Operand) -> None:
        if operands.keys() != set(kernel.operands):
            raise TypeError(f"{kernel} takes {kernel.operands}, not {tuple(operands)}")
        self.kernel = kernel
        self.operands = [operands[name] for name in kernel.operands]


@dataclass
class PassStage:
    """A part of a forward pass that threads share out in units, and finish before the next.

    Its calls run one after another for each unit, with no waiting on other threads.
    """

    count: Count  # of tokens, or of groups of them
    units: int = 1  # for every `unit_tokens` of that count
    unit_tokens: int = 1
    weights: NDArray[np.uint8] | None = None  # for threads to fetch while they wait
    calls: list[Call] = field(default_factory=list)


class StageList:
    """Calls are added in order. Those that need only their own row share a stage."""

    def __init__(self, tokens: Count, capacity: int) -> None:
        self.stages: list[PassStage] = []
        self.count = tokens
        self.capacity = capacity  # the most tokens in a pass
        self._open: PassStage | None = None

    def count_by(self, count: Count) -> None:
        self.count = count
        self._open = None

    def add_for_each_row(self, call: Call, rows_per_token: int = 1) -> None:
        if self._open is None or self._open.units != rows_per_token:
            self._open = PassStage(self.count, rows_per_token)
            self.stages.append(self._open)
        self._open.calls.append(call)

    def compute(
        self, kernel: Kernel, width: int, rows_per_token: int = 1, **operands: Operand
    ) -> Rows:
        """Add a call for each row, with a new buffer as its "result"."""
        result = Rows.new(width, rows_per_token)
        self.add_for_each_row(Call(kernel, result=result, **operands), rows_per_token)
        return result

    def add(self, stage: PassStage, call: Call) -> None:
        stage.calls.append(call)
        self.stages.append(stage)
        self._open = None

    def add_for_all_tokens(self, call: Call, units: int = 1) -> None:
        """Each unit goes through every token."""
        self.add(PassStage(self.count, units, self.capacity), call)
