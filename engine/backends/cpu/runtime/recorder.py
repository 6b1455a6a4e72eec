"""Runs the decoder without computing anything, and writes down the kernel calls it would take."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from glasschat.engine.backends.base import Probe
from glasschat.engine.backends.cpu.kernels import attention, rows
from glasschat.engine.backends.cpu.kernels.formats import IntegerFormat
from glasschat.engine.backends.cpu.kernels.kernel import STREAMS, Job, Kernel
from glasschat.engine.backends.cpu.kernels.linear import UNIT_TOKENS, Linear
from glasschat.engine.backends.cpu.kernels.quantise import Quantise
from glasschat.engine.backends.cpu.quantise.packed import PackedWeights
from glasschat.weights.spec import ModelSpec, Rotary


@dataclass(eq=False)
class Buffer:
    width: int
    kept: bool = False  # read or written from Python, so never lent to another value


@dataclass(frozen=True)
class Rows:
    """Some columns of a buffer."""

    buffer: Buffer
    start: int
    width: int

    @staticmethod
    def new(width: int, *, kept: bool = False) -> Rows:
        return Rows(Buffer(width, kept), 0, width)


Operand = Rows | NDArray[Any] | int


@dataclass
class PassStage:
    """A part of a forward pass that threads share out in units, and finish before the next.

    Its calls run one after another for each unit, with no waiting on other threads.
    """

    rows: Job
    units: int = 1
    unit_tokens: int = 1
    weights: NDArray[np.uint8] | None = None
    calls: list[tuple[Kernel, Sequence[Operand]]] = field(default_factory=list)


class Recorder:
    def __init__(
        self,
        spec: ModelSpec,
        weights: PackedWeights,
        heads: attention.Heads,
        probe: Probe,
        blocks: int,
    ) -> None:
        self._spec, self._weights, self._heads, self._probe = spec, weights, heads, probe
        self._blocks = blocks
        self._rows = Job.TOKENS
        self._row_stage: PassStage | None = None
        self.stages: list[PassStage] = []
        self.caching_stages = 0  # how many it takes to fill the cache
        self.turns: dict[Rotary, Rows] = {}
        self.tapped: dict[str, Rows] = {}
        self.scores: dict[str, Rows] = {}

    def _per_token(self, kernel: Kernel, *operands: Operand) -> None:
        if self._row_stage is None:
            self._row_stage = PassStage(self._rows)
            self.stages.append(self._row_stage)
        self._row_stage.calls.append((kernel, operands))

    def _result(self, width: int, kernel: Kernel, *operands: Operand) -> Rows:
        result = Rows.new(width)
        self._per_token(kernel, result, *operands)
        return result

    def _shared(self, stage: PassStage, kernel: Kernel, *operands: Operand) -> None:
        stage.calls.append((kernel, operands))
        self.stages.append(stage)
        self._row_stage = None

    def norm(self, x: Rows, name: str) -> Rows:
        vectors, centred = self._weights.vectors, self._spec.norm == "layer"
        parameters = [vectors[f"{name}.{kind}"] for kind in ("weight", "bias")[: 1 + centred]]
        kernel = rows.Norm(x.width, len(parameters[0]), centred, self._spec.norm_epsilon)
        return self._result(x.width, kernel, x, *parameters)

    def linear(self, x: Rows, name: str) -> Rows:
        matrix, bias = self._weights.matrices[name], self._weights.vectors.get(f"{name}.bias")
        layout, result = matrix.layout, Rows.new(matrix.rows)
        if isinstance(layout.format, IntegerFormat):
            preparation = matrix.multipliers, matrix.wide_columns
            x = self._result(layout.input_width, Quantise(layout), x, *preparation)
        stage = PassStage(self._rows, len(matrix.strips) // STREAMS, UNIT_TOKENS, matrix.strips)
        operands = result, x, matrix.strips, stage.units, 0 if bias is None else bias
        self._shared(stage, Linear(layout, biased=bias is not None), *operands)
        return result

    def split(self, x: Rows, widths: Sequence[int]) -> Sequence[Rows]:
        starts = accumulate(widths, initial=x.start)
        return [Rows(x.buffer, start, width) for start, width in zip(starts, widths, strict=False)]

    def rotate(self, x: Rows, rotary: Rotary) -> Rows:
        pairs = len(rotary.frequencies)
        turns = self.turns.setdefault(rotary, Rows.new(2 * pairs, kept=True))
        return self._result(x.width, rows.Rotate(x.width, self._spec.head_width, pairs), x, turns)

    def attend(self, queries: Rows, keys: Rows, values: Rows, layer: int) -> Rows:
        spec, heads, name = self._spec, self._heads, f"{layer}.scores"
        self._per_token(attention.Store(heads), keys, values, layer)
        self.caching_stages = len(self.stages)
        states = Rows.new(heads.count * attention.PARTS * heads.state_width)
        operands: list[Operand] = [states, queries, layer]
        probed = name in self._probe.taps or bool(self._probe.hidden)
        if probed:
            positions = self._blocks * attention.BLOCK
            scores = Rows.new(heads.count * positions, kept=name in self._probe.taps)
            if scores.buffer.kept:
                self.scores[name] = scores
            hidden = np.isin(np.arange(positions), list(self._probe.hidden))
            operands += [scores, -hidden.astype(np.float32)]
        window = spec.layers[layer].window
        kernel = attention.Attend(heads, spec.attention_scale, window, spec.attention_cap, probed)
        stage = PassStage(self._rows, heads.kv_count * attention.PARTS, heads.unit_tokens)
        self._shared(stage, kernel, *operands)
        return self._result(queries.width, attention.Merge(heads), states)

    def activate(self, x: Rows) -> Rows:
        return self._result(x.width, rows.Activate(x.width, self._spec.activation), x)

    def soft_cap(self, x: Rows, cap: float) -> Rows:
        return self._result(x.width, rows.SoftCap(x.width, cap), x)

    def add(self, a: Rows, b: Rows) -> Rows:
        return self._result(a.width, rows.Combine(a.width, "add"), a, b)

    def multiply(self, a: Rows, b: Rows | NDArray[np.float32]) -> Rows:
        return self._result(a.width, rows.Combine(a.width, "multiply"), a, b)

    def outputs(self, x: Rows) -> Rows:
        # Rows change places here, so no buffer may be reused within the stage.
        self._rows, self._row_stage, x.buffer.kept = Job.OUTPUTS, None, True
        return self._result(x.width, rows.TakeLast(x.width), x)

    def tap(self, x: Rows, name: str) -> Rows:
        if name in self._probe.masks:
            x = self.multiply(x, self._probe.masks[name])
        if name in self._probe.taps:
            x.buffer.kept = True
            self.tapped[name] = x
        return x
