"""Rounding a matrix to a few bits, with as little harm as possible.

1. The few columns that matter most stay in float16. They carry activations thousands of times
   larger than the rest, which would swamp any rounding.
2. The other columns are scaled, so that the error is shared evenly between weights and inputs.
3. A Hadamard rotation mixes columns, after which a row is bell-shaped, with no outliers.
4. Every 32 weights get the factor, of all that there are, with the least squared error.
"""

from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from glasschat.engine.backends.cpu.jit.isa import choose_isa
from glasschat.engine.backends.cpu.jit.language import LANES
from glasschat.engine.backends.cpu.kernels.linear import WIDE_FORMAT
from glasschat.engine.backends.cpu.kernels.rounding import (
    RoundStrips,
)
from glasschat.engine.backends.cpu.kernels.scaled_format import ScaledFormat, rotation_sizes
from glasschat.engine.backends.cpu.quantise.bands import Band
from glasschat.engine.backends.cpu.runtime.direct import run_kernel
from glasschat.engine.backends.cpu.runtime.packed import Matrix, pad_to
from glasschat.weights import tensors


def weigh_columns(matrix: Matrix, weight_power: Tensor, input_power: Tensor) -> Tensor:
    """Sets the wide columns and the inputs' multipliers, and returns the weights' own."""
    layout = matrix.layout
    wide = (weight_power * input_power).topk(layout.wide).indices
    narrow = torch.ones(layout.columns).index_fill(0, wide, 0)
    # A column that the sample left quiet may be loud in other text: never trust it fully.
    input_power = input_power + 0.2 * input_power.median() + 1e-20
    weight_power = weight_power + 0.01 * weight_power.mean() + 1e-20
    signs = torch.randint(2, narrow.shape, generator=torch.Generator().manual_seed(0)) * 2 - 1
    balance = (input_power / weight_power) ** 0.25 * signs
    # A rotation grows both sides by the root of its size.
    sizes = torch.tensor(rotation_sizes(layout.padded_columns))
    narrow *= sizes.repeat_interleave(sizes)[: layout.columns].rsqrt()
    matrix.wide_columns[0] = wide.numpy()
    multipliers = narrow / balance
    matrix.multipliers[0] = pad_to(multipliers.numpy(), layout.padded_columns)
    return balance * narrow


def pack_band(matrix: Matrix, shared: Tensor | float, factors: Tensor, band: Band) -> None:
    first, stored = band
    layout = matrix.layout
    assert isinstance(layout.format, ScaledFormat)
    strips = matrix.strips_of(first, len(stored))
    count = len(strips) * LANES
    rows = torch.from_numpy(pad_to(tensors.widen(stored), count, layout.columns)) - shared
    kept = WIDE_FORMAT.pack(rows[:, torch.from_numpy(matrix.wide_columns[0])].half().numpy())
    strips[:, layout.wide_start :] = kept.reshape(len(strips), -1).view(np.uint8)
    padding = (0, layout.padded_columns - layout.columns)
    rotated = _rotate(functional.pad(rows * factors, padding))
    run_kernel(
        RoundStrips(layout.format),
        choose_isa(),
        len(strips),
        strips=strips,
        strip_bytes=layout.strip_bytes,
        scales_start=layout.format.scales_start(layout.steps),
        weights=rotated.view(len(strips), LANES, -1).transpose(1, 2).contiguous().numpy(),
        steps=layout.steps,
    )


@cache
def _hadamard(size: int) -> Tensor:
    if size == 1:
        return torch.ones(1, 1)
    return torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]), _hadamard(size // 2))


def _rotate(rows: Tensor) -> Tensor:
    """As the `Quantise` kernel does to the inputs, so the product is unchanged."""
    runs = rows.split(rotation_sizes(rows.shape[1]), dim=1)
    return torch.cat([run @ _hadamard(run.shape[1]) for run in runs], dim=1)
