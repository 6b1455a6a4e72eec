"""The `cpu` backend, for either half of a model with an encoder."""

from dataclasses import replace

from glasschat.engine.backends.base import Pass, Span
from glasschat.engine.backends.cpu.backend import BATCH, CpuBackend
from glasschat.engine.backends.cpu.jit.isa import Isa
from glasschat.engine.backends.cpu.kernels.cache_blocks import BLOCK
from glasschat.engine.backends.cpu.kernels.encoder_attention import AttendWithin, MergeWithin
from glasschat.engine.backends.cpu.runtime.key_values import BlockLayout
from glasschat.engine.backends.cpu.runtime.packed import PackedWeights
from glasschat.engine.backends.cpu.runtime.plan import Plan
from glasschat.engine.backends.cpu.runtime.recorder import PassShape, Recorder
from glasschat.engine.backends.cpu.runtime.stages import UNUSED, Rows
from glasschat.engine.backends.cpu.runtime.tables import PassTables
from glasschat.engine.encoders.passes import SourcedSpan, cross_tap
from glasschat.engine.encoders.positions import bias_by_offset
from glasschat.engine.encoders.transformer import decode, encode
from glasschat.weights.checkpoint import Checkpoint
from glasschat.weights.common.progress import Reporter
from glasschat.weights.spec import ModelSpec
from glasschat.weights.tensors import Floats


def _at_source_end(span: Span) -> Span:
    if not isinstance(span, SourcedSpan):
        return span
    return Span([len(span.source.ids) - 1] * span.tokens, 0, span.source.key_values)


class _Tables(PassTables):
    def __init__(self, capacity: int, group_tokens: int, *, with_hidden: bool) -> None:
        super().__init__(capacity, group_tokens, with_hidden=with_hidden)
        self.of_source = PassTables(capacity, group_tokens, with_hidden=with_hidden)

    def fill(self, work: Pass) -> None:
        super().fill(work)
        self.of_source.fill(Pass(work.embeddings, [_at_source_end(span) for span in work.spans]))


class _Recorder(Recorder):
    tables_type = _Tables
    tables: _Tables

    def __init__(
        self,
        spec: ModelSpec,
        weights: PackedWeights,
        blocks: BlockLayout,
        shape: PassShape,
        bias: Floats | None,
    ) -> None:
        self._bias = bias
        super().__init__(spec, weights, blocks, shape)

    def attend(self, queries: Rows, layer: int) -> Rows:
        reach = self.tables.of_source if self._spec.kind == "encoder" else self.tables
        return self._attend(queries, layer, f"{layer}.scores", reach, self._bias)

    def attend_to_source(self, queries: Rows, layer: int) -> Rows:
        return self._attend(queries, layer, cross_tap(layer), self.tables.of_source, None)

    def _attend(
        self, queries: Rows, layer: int, tap: str, reach: PassTables, bias: Floats | None
    ) -> Rows:
        heads = self._blocks.heads[layer]
        scores = self._scores(tap, heads)
        kernel = AttendWithin(
            heads,
            self._spec.attention_layers[layer].scale,
            window=None,
            cap=None,
            probed=isinstance(scores, Rows),
            bias_span=0 if bias is None else bias.shape[1] // 2,
        )
        softmaxes = self._softmaxes(
            kernel,
            layer,
            queries=queries,
            scores=scores,
            reach=reach.tokens,
            bias=UNUSED if bias is None else bias,
        )
        merge = MergeWithin(heads, has_sinks=False)
        return self.calls.compute(merge, queries.width, softmaxes=softmaxes, reach=reach.tokens)


class CpuHalf(CpuBackend):
    takes_trees = False

    def __init__(
        self, half: Checkpoint, weights: PackedWeights, isa: Isa, threads: int, report: Reporter
    ) -> None:
        self._bias = bias_by_offset(half)
        super().__init__(half.spec, weights, isa, threads, report)

    def _usual_shape(self) -> PassShape:
        if self._spec.kind == "encoder":
            return PassShape(self._spec.max_context, encode)  # all of a text is one pass
        return PassShape(BATCH, decode)

    def _shape_of(self, work: Pass) -> PassShape:
        if not work.taps:
            return replace(self._plain_shape, program=work.program)
        longest = max(max(span.end, _at_source_end(span).end) for span in work.spans)
        return replace(super()._shape_of(work), score_blocks=-(-longest // BLOCK))

    def _new_plan(self, shape: PassShape, report: Reporter) -> Plan:
        recording = _Recorder(self._spec, self._weights, self._blocks, shape, self._bias)
        return Plan(recording, self._isa, self._pool, report)
