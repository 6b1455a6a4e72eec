"""A model's weights in the kernels' layout, in one block of memory."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from glasschat.engine.backends.cpu.jit.language import LANES
from glasschat.engine.backends.cpu.kernels.formats import FloatFormat
from glasschat.engine.backends.cpu.kernels.kernel import UNIT_ROWS, round_up
from glasschat.engine.backends.cpu.kernels.linear import Layout
from glasschat.engine.backends.cpu.kernels.scaled_format import ScaledFormat
from glasschat.engine.backends.cpu.runtime.memory import allocate
from glasschat.engine.backends.lookup import read_vector
from glasschat.weights.checkpoint import Checkpoint
from glasschat.weights.spec import ModelSpec, part_of
from glasschat.weights.tensors import Floats, Sliced, Tensor

type Parts = dict[int, Layout]  # by first row: a file may give the values more bits than the keys


@dataclass(frozen=True)
class Matrix:
    """One matrix, or those of a layer's experts. Experts that read one input prepare it once."""

    layout: Layout
    rows: int  # of each expert
    multipliers: Floats  # [input, column], applied to an input before it is rounded
    wide_columns: NDArray[np.int32]  # [input, column]
    strips: NDArray[np.uint8]  # [strip, bytes], expert after expert
    experts: int = 1
    first_row: int = 0  # of the whole, if this is one of several parts

    def expert(self, number: int) -> Matrix:
        own = number % len(self.multipliers)
        height = len(self.strips) // self.experts
        return Matrix(
            self.layout,
            self.rows,
            self.multipliers[own : own + 1],
            self.wide_columns[own : own + 1],
            self.strips[number * height : (number + 1) * height],
        )

    def strips_of(self, first_row: int, rows: int) -> NDArray[np.uint8]:
        return self.strips[first_row // LANES : round_up(first_row + rows, LANES) // LANES]


def _counts(spec: ModelSpec, name: str) -> tuple[int, int]:
    """How many experts a matrix holds, and how many different inputs they read."""
    experts, _ = spec.expert_counts(name)
    return experts, experts if part_of(name) == "experts_out" else 1


def _array_sizes(spec: ModelSpec, name: str, rows: int, layout: Layout) -> tuple[int, int, int]:
    experts, inputs = _counts(spec, name)
    multipliers = 4 * layout.padded_columns if isinstance(layout.format, ScaledFormat) else 0
    strips = round_up(rows // experts, UNIT_ROWS) // LANES * layout.strip_bytes
    return inputs * multipliers, round_up(inputs * 4 * layout.wide, 64), experts * strips


def _each_part(
    spec: ModelSpec, layouts: Mapping[str, Parts]
) -> Iterator[tuple[str, int, int, Layout]]:
    """The name of its matrix, its first row, its number of rows, and its layout."""
    for name, (rows, _) in spec.matrix_shapes().items():
        for first, stop in pairwise([*layouts[name], rows]):
            yield name, first, stop - first, layouts[name][first]


def packed_size(checkpoint: Checkpoint, layouts: Mapping[str, Parts]) -> int:
    spec = checkpoint.spec
    parts = _each_part(spec, layouts)
    return sum(sum(_array_sizes(spec, name, rows, layout)) for name, _, rows, layout in parts)


def pad_to(values: NDArray[Any], *shape: int) -> NDArray[Any]:
    if values.shape == shape:
        return values
    padded = np.zeros(shape, values.dtype)
    padded[tuple(slice(size) for size in values.shape)] = values
    return padded


class PackedWeights:
    """The matrices start out empty, to be filled by packing or from the disk cache."""

    def __init__(
        self, checkpoint: Checkpoint, precision: str, layouts: Mapping[str, Parts]
    ) -> None:
        self.precision = precision
        self.memory = allocate(packed_size(checkpoint, layouts))
        self.parts: dict[str, list[Matrix]] = {name: [] for name in layouts}
        end = 0
        spec = checkpoint.spec
        for name, first_row, rows, layout in _each_part(spec, layouts):
            experts, inputs = _counts(spec, name)
            arrays = []
            for size in _array_sizes(spec, name, rows, layout):
                arrays.append(self.memory[end : end + size])
                end += size
            multipliers, wide, strips = arrays
            matrix = Matrix(
                layout,
                rows // experts,
                multipliers.view(np.float32).reshape(inputs, -1),
                wide.view(np.int32)[: inputs * layout.wide].reshape(inputs, -1),
                strips.reshape(-1, layout.strip_bytes),
                experts,
                first_row,
            )
            self.parts[name].append(matrix)
        # Those that are in one part, as all are when converted.
        self.matrices = {name: parts[0] for name, parts in self.parts.items() if len(parts) == 1}
        self.vectors: dict[str, Floats] = {}
        for name in spec.vector_names():
            vector = read_vector(checkpoint, name)
            # A product reads its bias for its padding rows too.
            is_bias = name.endswith(".bias")
            self.vectors[name] = pad_to(vector, len(vector) + UNIT_ROWS) if is_bias else vector


def by_expert(matrix: Matrix, tensor: Tensor) -> Iterator[tuple[Matrix, Tensor]]:
    if matrix.experts == 1:
        yield matrix, tensor
        return
    for expert in range(matrix.experts):
        yield matrix.expert(expert), Sliced(tensor, expert * matrix.rows, matrix.rows)


def pack_floats(matrix: Matrix, tensor: Tensor) -> None:
    form = matrix.layout.format
    assert isinstance(form, FloatFormat)
    for expert, weights in by_expert(matrix, tensor):
        for first, rows in weights.bands(LANES):
            strips = expert.strips_of(first, len(rows))
            words = form.pack(pad_to(rows, len(strips) * LANES, matrix.layout.padded_columns))
            strips.view(words.dtype).reshape(words.shape)[:] = words
