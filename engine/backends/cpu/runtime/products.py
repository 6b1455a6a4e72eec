"""The calls that multiply by a weight matrix."""

import numpy as np

from glasschat.engine.backends.cpu.kernels.block_formats import BlockFormat
from glasschat.engine.backends.cpu.kernels.block_inputs import QuantiseBlocks
from glasschat.engine.backends.cpu.kernels.kernel import STREAMS, UNIT_ROWS
from glasschat.engine.backends.cpu.kernels.linear import UNIT_TOKENS, ExpertLinear, Linear
from glasschat.engine.backends.cpu.kernels.quantise import Quantise
from glasschat.engine.backends.cpu.kernels.routing import GroupField, SortByExpert
from glasschat.engine.backends.cpu.kernels.scaled_format import ScaledFormat
from glasschat.engine.backends.cpu.runtime.packed import Matrix, PackedWeights
from glasschat.engine.backends.cpu.runtime.stages import (
    UNUSED,
    Buffer,
    Call,
    Operand,
    PassStage,
    Rows,
    StageList,
    new_count,
)
from glasschat.weights.tensors import Floats


class Routing:
    """A layer's choices of experts, and the tables that list its rows by expert."""

    def __init__(self, stages: StageList, experts: Rows, count: int) -> None:
        self.experts = experts
        self.rows = np.zeros(stages.capacity * experts.width, np.int64)
        self.groups = np.zeros((count, len(GroupField)), np.int64)
        # Its own for each layer: a late thread may read it when the others are layers ahead.
        self.group_count = new_count()
        tables = {"rows": self.rows, "groups": self.groups, "group_count": self.group_count}
        sort = SortByExpert(count, experts.width)
        stages.add_for_all_tokens(Call(sort, experts=experts, **tables))


def record_product(
    stages: StageList, weights: PackedWeights, name: str, x: Rows, routing: Routing | None = None
) -> Rows:
    parts = weights.parts[name]
    bias = weights.vectors.get(f"{name}.bias")
    width = sum(part.rows for part in parts)
    # A part's padding runs into the next part, which writes over it, and the last needs room.
    spare = UNIT_ROWS if len(parts) > 1 else 0
    buffer = Buffer(width + spare, routing.experts.width if routing else 1)
    for part in parts:
        own_bias = None if bias is None else bias[part.first_row :]
        _record_part(stages, part, own_bias, x, Rows(buffer, part.first_row, part.rows), routing)
    return Rows(buffer, 0, width)


def _record_part(
    stages: StageList,
    matrix: Matrix,
    bias: Floats | None,
    x: Rows,
    result: Rows,
    routing: Routing | None,
) -> None:
    units = len(matrix.strips) // matrix.experts // STREAMS
    operands: dict[str, Operand] = {
        "result": result,
        "x": _rounded(stages, matrix, x, routing),
        "strips": matrix.strips,
        "stream_strips": units,
        "bias": UNUSED if bias is None else bias,
    }
    if routing is None:
        stage = PassStage(stages.count, units, UNIT_TOKENS, matrix.strips)
        stages.add(stage, Call(Linear(matrix.layout, bias is not None), **operands))
        return
    choices = routing.experts.width // x.buffer.rows_per_token
    kernel = ExpertLinear(matrix.layout, bias is not None, matrix.rows, choices)
    call = Call(kernel, rows=routing.rows, groups=routing.groups, **operands)
    stages.add(PassStage(routing.group_count, units), call)


def _rounded(stages: StageList, matrix: Matrix, x: Rows, routing: Routing | None) -> Rows:
    """The input, in the form that the matrix's format multiplies."""
    layout = matrix.layout
    if isinstance(layout.format, BlockFormat):
        kernel = QuantiseBlocks(layout.format, layout.steps)
        return stages.compute(kernel, layout.input_width, x.buffer.rows_per_token, x=x)
    if not isinstance(layout.format, ScaledFormat):
        return x
    by_expert = routing if len(matrix.multipliers) > 1 else None
    return stages.compute(
        Quantise(layout, by_expert.experts.width if by_expert else 0),
        layout.input_width,
        x.buffer.rows_per_token,
        x=x,
        multipliers=matrix.multipliers,
        wide=matrix.wide_columns,
        experts=by_expert.experts if by_expert else UNUSED,
    )
