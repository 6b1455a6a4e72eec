"""Rounding a matrix to a few bits, with as little harm as possible.

1. The few columns that matter most stay in float16. They carry activations thousands of times
   larger than the rest, which would swamp any rounding.
2. The other columns are scaled, so that the error is shared evenly between weights and inputs.
3. A Hadamard rotation mixes columns, after which a row is bell-shaped and one scale serves it.
4. That scale is the one, of several tried, with the least squared error.
"""

from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from glasschat.engine.backends.cpu.jit.language import LANES
from glasschat.engine.backends.cpu.kernels.formats import IntegerFormat
from glasschat.engine.backends.cpu.kernels.linear import WIDE_FORMAT
from glasschat.engine.backends.cpu.quantise.bands import Band
from glasschat.engine.backends.cpu.quantise.packed import Matrix, pad_to
from glasschat.weights import tensors

# The best even spacing of 2^bits levels for a normal distribution, in standard deviations.
SPACING = {4: 0.3352, 5: 0.1881, 6: 0.1041, 7: 0.0569, 8: 0.0308}
SPACINGS_TRIED = (0.84, 0.92, 1.0, 1.1, 1.25)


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
    matrix.wide_columns[0] = wide.numpy()
    multipliers = narrow / balance
    matrix.multipliers[0] = pad_to(multipliers.numpy(), layout.padded_columns)
    return balance * narrow


def pack_band(matrix: Matrix, shared: Tensor | float, factors: Tensor, band: Band) -> None:
    first, stored = band
    layout = matrix.layout
    form = layout.format
    assert isinstance(form, IntegerFormat)
    strips = matrix.strips_of(first, len(stored))
    count = len(strips) * LANES
    rows = torch.from_numpy(pad_to(tensors.widen(stored), count, layout.columns)) - shared
    kept = WIDE_FORMAT.pack(rows[:, torch.from_numpy(matrix.wide_columns[0])].half().numpy())
    strips[:, : layout.steps_start] = kept.reshape(len(strips), -1).view(np.uint8)
    padding = (0, layout.padded_columns - layout.columns)
    rotated = _rotate(functional.pad(rows * factors, padding), layout.rotation)
    codes, scales = _round(rotated, form.bits)
    strips[:, layout.steps_end :] = scales.numpy().reshape(len(strips), -1).view(np.uint8)
    strips[:, layout.steps_start : layout.steps_end] = form.pack(codes.numpy())


@cache
def _hadamard(size: int) -> Tensor:
    if size == 1:
        return torch.ones(1, 1)
    return torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]), _hadamard(size // 2))


def _rotate(rows: Tensor, block: int) -> Tensor:
    """The inverse of what the `Quantise` kernel does to the inputs, so the product is unchanged."""
    return (rows.reshape(-1, block) @ (_hadamard(block) / block)).reshape(rows.shape)


def _round(rows: Tensor, bits: int) -> tuple[Tensor, Tensor]:
    """Codes, and for each row half the spacing of its levels."""
    half = 1 << bits - 1
    usual = rows.square().mean(1, keepdim=True).sqrt() * SPACING[bits] + 1e-30
    covering = rows.abs().amax(1, keepdim=True) / (half - 0.25) + 1e-30
    spacings = torch.stack([usual * factor for factor in SPACINGS_TRIED] + [covering])

    def levels(spacing: Tensor) -> Tensor:
        return (rows / spacing).floor_().clamp_(-half, half - 1)

    errors = [levels(s).add_(0.5).mul_(s).sub_(rows).square_().sum(1, True) for s in spacings]
    best = spacings.gather(0, torch.stack(errors).argmin(0, keepdim=True))[0]
    return levels(best).add_(half).to(torch.uint8), best / 2
