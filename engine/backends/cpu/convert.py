"""Rounding weights to a few bits, with as little harm as possible.

The decoder reads a short sample text, loading one matrix at a time, and each matrix is converted
as it comes up, knowing what inputs it meets:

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

from glasschat.engine.backends.base import Pass, embed, read_vector
from glasschat.engine.backends.cpu.kernels.formats import PANEL_ROWS, IntegerFormat
from glasschat.engine.backends.cpu.kernels.kernel import round_up
from glasschat.engine.backends.cpu.kernels.linear import WIDE_FORMAT
from glasschat.engine.backends.cpu.packed import Matrix, PackedWeights, pad_to
from glasschat.engine.backends.eager import TorchOperations
from glasschat.engine.decoder import forward
from glasschat.weights import tensors
from glasschat.weights.checkpoint import Checkpoint
from glasschat.weights.errors import CheckpointError
from glasschat.weights.progress import Progress, Reporter

# The best even spacing of 2^bits levels for a normal distribution, in standard deviations.
SPACING = {4: 0.3352, 5: 0.1881, 6: 0.1041, 7: 0.0569, 8: 0.0308}
SPACINGS_TRIED = (0.84, 0.92, 1.0, 1.1, 1.25)


def convert(
    checkpoint: Checkpoint, packed: PackedWeights, sample: list[int], threads: int, report: Reporter
) -> None:
    torch.set_num_threads(threads)
    sample = sample[: checkpoint.spec.max_context]
    work = Pass(embed(checkpoint, sample, 0), position=0, outputs=len(sample))
    with torch.inference_mode():
        converter = _Converter(checkpoint, packed, work, report)
        forward(converter, checkpoint.spec, torch.from_numpy(work.embeddings))


class _Converter(TorchOperations):
    def __init__(self, checkpoint: Checkpoint, packed: PackedWeights, work: Pass, report: Reporter):
        vectors = {name: torch.from_numpy(read_vector(checkpoint, name)) for name in packed.vectors}
        super().__init__(checkpoint.spec, vectors, work, cache=None)
        self._checkpoint, self._packed, self._report = checkpoint, packed, report
        self._done = 0

    def linear(self, x: Tensor, name: str) -> Tensor:
        matrix, tensor = self._packed.matrices[name], self._checkpoint.tensors[f"{name}.weight"]
        weight_power, mean, products = torch.zeros(x.shape[1]), torch.zeros(x.shape[1]), []
        for _, rows in tensor.bands(PANEL_ROWS * 16):
            band = torch.from_numpy(tensors.widen(rows))
            weight_power += band.square().sum(0) / matrix.rows
            mean += band.sum(0) / matrix.rows
            products.append(functional.linear(x[: 0 if name == "head" else None], band))
        input_power = x.square().mean(0)
        if not (weight_power + input_power).isfinite().all():
            raise CheckpointError(
                f"The weights in or before {name} are not all finite numbers. "
                "The checkpoint is damaged: download or save it again."
            )
        # What all rows of the head share moves every logit alike, which changes no probability.
        shared = mean * (name == "head" and not self.spec.logit_cap and not tensor.code_bits)
        _convert_matrix(matrix, tensor, shared, (weight_power - shared**2).abs(), input_power)
        self._done += 1
        task = f"Converting to {self._packed.precision}"
        self._report(Progress(task, self._done, len(self._packed.matrices)))
        return torch.cat(products, 1) + self.weights.get(f"{name}.bias", 0)


def _convert_matrix(
    matrix: Matrix,
    tensor: tensors.Tensor,
    shared: Tensor,
    weight_power: Tensor,
    input_power: Tensor,
) -> None:
    layout, form = matrix.layout, matrix.layout.format
    assert isinstance(form, IntegerFormat)
    wide = (weight_power * input_power).topk(layout.wide).indices
    narrow = torch.ones(layout.columns).index_fill(0, wide, 0)
    # A column that the sample left quiet may be loud in other text: never trust it fully.
    input_power = input_power + 0.2 * input_power.median() + 1e-20
    weight_power = weight_power + 0.01 * weight_power.mean() + 1e-20
    signs = torch.randint(2, narrow.shape, generator=torch.Generator().manual_seed(0)) * 2 - 1
    balance = (input_power / weight_power) ** 0.25 * signs
    matrix.wide_columns[:] = wide.numpy()
    multipliers = narrow if form.grouped else narrow / balance
    matrix.multipliers[:] = pad_to(multipliers.numpy(), layout.padded_columns)

    for first, stored in tensor.bands(PANEL_ROWS):
        count = round_up(len(stored), PANEL_ROWS)
        rows = torch.from_numpy(pad_to(tensors.widen(stored), count, layout.columns)) - shared
        panels = matrix.panels[first // PANEL_ROWS : (first + count) // PANEL_ROWS]
        kept = WIDE_FORMAT.pack(rows[:, wide].half().numpy())
        panels[:, : layout.steps_start] = kept.reshape(len(panels), -1).view(np.uint8)
        if form.grouped:
            coded = tensor.codes().floats(first, first + len(stored))
            own_codes, affine = np.hsplit(pad_to(coded, count, coded.shape[1]), [layout.columns])
            steps = form.pack(own_codes.astype(np.uint8), *np.hsplit(affine, 2))
        else:
            padding = (0, layout.padded_columns - layout.columns)
            rotated = _rotate(functional.pad(rows * (balance * narrow), padding), layout.rotation)
            codes, scales = _round(rotated, form.bits)
            steps = form.pack(codes.numpy())
            panels[:, layout.steps_end :] = scales.numpy().reshape(len(panels), -1).view(np.uint8)
        panels[:, layout.steps_start : layout.steps_end] = steps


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
