"""Runs the decoder without computing anything, and writes down the kernel calls it would take."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Literal

import numpy as np

from glasschat.engine.backends.base import LOGITS, Program
from glasschat.engine.backends.cpu.kernels import attention, cache_blocks, recurrent, routing, rows
from glasschat.engine.backends.cpu.kernels.kernel import Kernel
from glasschat.engine.backends.cpu.runtime.key_values import BlockLayout
from glasschat.engine.backends.cpu.runtime.packed import PackedWeights
from glasschat.engine.backends.cpu.runtime.products import Routing, record_product
from glasschat.engine.backends.cpu.runtime.stages import (
    UNUSED,
    Call,
    Operand,
    PassStage,
    Rows,
    StageList,
)
from glasschat.engine.backends.cpu.runtime.tables import PassTables
from glasschat.engine.model.decoder import forward
from glasschat.engine.state.recurrent import RecurrentLayout
from glasschat.weights.layers import Activation, DeltaNet, Experts, Rotary
from glasschat.weights.spec import ModelSpec


@dataclass(frozen=True)
class PassShape:
    """All that a plan depends on. The tokens, and the numbers in edits, are filled in later."""

    capacity: int  # the most tokens
    program: Program = forward
    taps: frozenset[str] = frozenset()
    edited: frozenset[str] = frozenset()
    hides: bool = False  # whether any position is hidden
    score_blocks: int = 0  # how many blocks of scores to make room for


class Recorder:
    """The decoder's `Operations`, on `Rows` that stand for values yet to be computed."""

    tables_type = PassTables

    def __init__(
        self, spec: ModelSpec, weights: PackedWeights, blocks: BlockLayout, shape: PassShape
    ) -> None:
        self._spec = spec
        self._weights = weights
        self._blocks = blocks
        self._shape = shape
        self._state = RecurrentLayout(spec)
        self._routings: dict[Rows, Routing] = {}
        self._keys_and_values: dict[int, tuple[Rows, Rows]] = {}
        self.tables = self.tables_type(
            shape.capacity, blocks.group_tokens, with_hidden=bool(shape.score_blocks)
        )
        self.calls = StageList(self.tables.token_count, shape.capacity)
        self.remembering_stages = 0  # how many it takes until every layer has its state
        # Written from Python before each pass.
        self.embeddings = Rows.new(spec.width, kept=True)
        self.for_layers: Rows | None = None
        self.cos_sin: dict[Rotary, Rows] = {}
        self.scales_and_shifts: dict[str, tuple[Rows, Rows]] = {}
        # Read from Python after it.
        self.tapped: dict[str, Rows] = {}
        self.scores: dict[str, tuple[Rows, int]] = {}  # with the number of heads

        self.tapped[LOGITS] = shape.program(self, spec, self.embeddings)
        self.tapped[LOGITS].buffer.kept = True

    def _map(self, kernel: Kernel, x: Rows, **operands: Operand) -> Rows:
        """A result of the same shape as `x`."""
        return self.calls.compute(kernel, x.width, x.buffer.rows_per_token, x=x, **operands)

    def constant(self, number: float) -> Rows:
        return Rows.of(np.array([number], np.float32))

    def parameter(self, name: str) -> Rows:
        return Rows.of(self._weights.vectors[f"{name}.weight"])

    def layer_embeddings(self) -> Rows:
        width = len(self._spec.layers) * self._spec.layer_embedding_width
        self.for_layers = Rows.new(width, kept=True)
        return self.for_layers

    def norm(self, x: Rows, name: str) -> Rows:
        weight = self.parameter(name)
        bias = self._weights.vectors.get(f"{name}.bias", UNUSED)
        centred = self._spec.norm == "layer"
        kernel = rows.Norm(x.width, weight.width, centred, self._spec.norm_epsilon)
        return self._map(kernel, x, weight=weight, bias=bias)

    def normalise(self, x: Rows, span: int, epsilon: float) -> Rows:
        kernel = rows.Norm(x.width, span, False, epsilon)
        return self._map(kernel, x, weight=np.ones(span, np.float32), bias=UNUSED)

    def linear(self, x: Rows, name: str) -> Rows:
        return record_product(self.calls, self._weights, name, x)

    def split(self, x: Rows, widths: Sequence[int]) -> Sequence[Rows]:
        starts = accumulate(widths, initial=x.start)
        return [Rows(x.buffer, start, width) for start, width in zip(starts, widths, strict=False)]

    def activate(self, x: Rows, activation: Activation) -> Rows:
        return self._map(rows.Activate(x.width, activation), x)

    def soft_cap(self, x: Rows, cap: float) -> Rows:
        return self._map(rows.SoftCap(x.width, cap), x)

    def clamp(self, x: Rows, low: float, high: float) -> Rows:
        return self._map(rows.Clamp(x.width, low, high), x)

    def _combine(self, a: Rows, b: Rows, by: Literal["add", "multiply"]) -> Rows:
        kernel = rows.Combine(a.width, by, broadcast=b.width == 1)
        return self.calls.compute(kernel, a.width, a.buffer.rows_per_token, a=a, b=b)

    def add(self, a: Rows, b: Rows) -> Rows:
        return self._combine(a, b, "add")

    def multiply(self, a: Rows, b: Rows) -> Rows:
        return self._combine(a, b, "multiply")

    def rotate(self, x: Rows, rotary: Rotary, head_width: int) -> Rows:
        pairs = len(rotary.frequencies)
        cos_sin = self.cos_sin.setdefault(rotary, Rows.new(2 * pairs, kept=True))
        return self._map(rows.Rotate(x.width, head_width, pairs), x, cos_sin=cos_sin)

    def remember(self, keys: Rows, values: Rows, layer: int) -> None:
        self._keys_and_values[layer] = keys, values
        kernel = cache_blocks.Store(self._blocks.heads[layer])
        offset = self._blocks.offsets[layer]
        self.calls.add_for_each_row(Call(kernel, keys=keys, values=values, offset=offset))
        self.remembering_stages = len(self.calls.stages)

    def attend(self, queries: Rows, layer: int) -> Rows:
        mixer = self._spec.attention_layers[layer]
        heads = self._blocks.heads[layer]
        scores = self._scores(f"{layer}.scores", heads)
        keys, values = self._keys_and_values[layer if mixer.cache_of is None else mixer.cache_of]
        probed = isinstance(scores, Rows)
        kernel = attention.Attend(heads, mixer.scale, mixer.window, mixer.cap, probed)
        softmaxes = self._softmaxes(
            kernel, layer, queries=queries, keys=keys, values=values, scores=scores
        )
        sinks = self.parameter(f"{layer}.sinks") if mixer.sinks else UNUSED
        merge = attention.Merge(heads, mixer.sinks)
        return self.calls.compute(merge, queries.width, softmaxes=softmaxes, sinks=sinks)

    def _scores(self, tap: str, heads: cache_blocks.Heads) -> Operand:
        """Room for them, if the pass reads them or hides a position."""
        tapped = tap in self._shape.taps
        rows = Rows.new(heads.count * self._shape.score_blocks * cache_blocks.BLOCK, kept=tapped)
        if tapped:
            self.scores[tap] = rows, heads.count
        return rows if tapped or self._shape.hides else UNUSED

    def _softmaxes(self, kernel: attention.Attend, layer: int, **operands: Operand) -> Rows:
        """One for each part of the cache, still to be merged."""
        heads = kernel.heads
        softmaxes = Rows.new(heads.count * attention.PARTS * heads.state_width)
        operands |= {"offset": self._blocks.offsets[layer], "groups": self.tables.query_groups}
        stage = PassStage(self.tables.query_group_count, heads.kv_count * attention.PARTS)
        self.calls.add(stage, Call(kernel, softmaxes=softmaxes, **operands))
        return softmaxes

    def _recur(self, kernel: Kernel, units: int, width: int, **operands: Operand) -> Rows:
        result = Rows.new(width)
        self.calls.add_for_all_tokens(Call(kernel, result=result, **operands), units)
        self.remembering_stages = len(self.calls.stages)
        return result

    def convolve(self, x: Rows, layer: int) -> Rows:
        weights = self._weights.vectors[f"{layer}.convolution.weight"]
        kernel = recurrent.Convolve(x.width, len(weights))
        units = x.width // kernel.unit_channels
        offset = self._state.histories[layer].start
        result = self._recur(kernel, units, x.width, x=x, weights=weights, offset=offset)
        bias = self._weights.vectors.get(f"{layer}.convolution.bias")
        return result if bias is None else self.add(result, Rows.of(bias))

    def delta_rule(
        self, queries: Rows, keys: Rows, values: Rows, decay: Rows, strength: Rows, layer: int
    ) -> Rows:
        mixer = self._spec.layers[layer].mixer
        assert isinstance(mixer, DeltaNet)
        return self._recur(
            recurrent.DeltaRule(mixer),
            mixer.value_heads,
            values.width,
            queries=queries,
            keys=keys,
            values=values,
            decay=decay,
            strength=strength,
            offset=self._state.matrices[layer].start,
        )

    def route(self, scores: Rows, experts: Experts) -> tuple[Rows, Rows]:
        chosen = Rows.new(experts.chosen)
        shares = Rows.new(experts.chosen)
        kernel = routing.Route(experts.count, experts.chosen, experts.normalised)
        self.calls.add_for_each_row(Call(kernel, experts=chosen, shares=shares, scores=scores))
        self._routings[chosen] = Routing(self.calls, chosen, experts.count)
        return chosen, shares

    def take(self, vector: Rows, chosen: Rows) -> Rows:
        kernel = routing.TakeByExpert(chosen.width)
        return self.calls.compute(kernel, chosen.width, vector=vector, experts=chosen)

    def expert_linear(self, x: Rows, chosen: Rows, name: str) -> Rows:
        return record_product(self.calls, self._weights, name, x, self._routings[chosen])

    def weighted_sum(self, x: Rows, shares: Rows) -> Rows:
        kernel = routing.WeightedSum(x.width, shares.width)
        return self.calls.compute(kernel, x.width, x=x, shares=shares)

    def outputs(self, x: Rows) -> Rows:
        # Rows change places here, so no buffer may be reused within the stage.
        x.buffer.kept = True
        self.calls.count_by(self.tables.output_count)
        return self._map(rows.TakeRows(x.width), x, rows=self.tables.output_rows)

    def tap(self, x: Rows, name: str) -> Rows:
        if name in self._shape.edited:
            scales = Rows.new(x.width, kept=True)
            shifts = Rows.new(x.width, kept=True)
            self.scales_and_shifts[name] = scales, shifts
            x = self.add(self.multiply(x, scales), shifts)
        if name in self._shape.taps:
            x.buffer.kept = True
            self.tapped[name] = x
        return x
