"""A model's weights in the kernels' layout, in one block of memory."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from glasschat.engine.backends.base import read_vector
from glasschat.engine.backends.cpu.jit.language import LANES
from glasschat.engine.backends.cpu.kernels.formats import IntegerFormat
from glasschat.engine.backends.cpu.kernels.kernel import UNIT_ROWS, round_up
from glasschat.engine.backends.cpu.kernels.linear import Layout
from glasschat.engine.backends.cpu.runtime.memory import allocate
from glasschat.weights.checkpoint import Checkpoint
from glasschat.weights.tensors import Floats


@dataclass(frozen=True)
class Matrix:
    layout: Layout
    rows: int
    multipliers: Floats  # applied to the input's columns before they are rounded
    wide_columns: NDArray[np.int32]
    strips: NDArray[np.uint8]  # [strip, bytes]

    def strips_of(self, first_row: int, rows: int) -> NDArray[np.uint8]:
        return self.strips[first_row // LANES : round_up(first_row + rows, LANES) // LANES]


def _part_sizes(layout: Layout, rows: int) -> tuple[int, int, int]:
    multipliers = 4 * layout.padded_columns if isinstance(layout.format, IntegerFormat) else 0
    strips = round_up(rows, UNIT_ROWS) // LANES * layout.strip_bytes
    return multipliers, round_up(4 * layout.wide, 64), strips


def packed_size(checkpoint: Checkpoint, layouts: Mapping[str, Layout]) -> int:
    shapes = checkpoint.spec.matrix_shapes()
    return sum(sum(_part_sizes(layout, shapes[name][0])) for name, layout in layouts.items())


def pad_to(values: NDArray[Any], *shape: int) -> NDArray[Any]:
    if values.shape == shape:
        return values
    padded = np.zeros(shape, values.dtype)
    padded[tuple(slice(size) for size in values.shape)] = values
    return padded


class PackedWeights:
    """The matrices start out empty, to be filled by packing or from the disk cache."""

    def __init__(
        self, checkpoint: Checkpoint, precision: str, layouts: Mapping[str, Layout]
    ) -> None:
        self.precision = precision
        self.memory = allocate(packed_size(checkpoint, layouts))
        self.matrices: dict[str, Matrix] = {}
        end = 0
        for name, (rows, _) in checkpoint.spec.matrix_shapes().items():
            layout, parts = layouts[name], []
            for size in _part_sizes(layout, rows):
                parts.append(self.memory[end : (end := end + size)])
            multipliers, wide, strips = parts
            self.matrices[name] = Matrix(
                layout,
                rows,
                multipliers.view(np.float32),
                wide.view(np.int32)[: layout.wide],
                strips.reshape(-1, layout.strip_bytes),
            )
        self.vectors: dict[str, Floats] = {}
        for name, tensor in checkpoint.tensors.items():
            if len(tensor.shape) == 1:
                vector = read_vector(checkpoint, name)
                length = round_up(len(vector), UNIT_ROWS) if ".bias" in name else len(vector)
                self.vectors[name] = pad_to(vector, length)
