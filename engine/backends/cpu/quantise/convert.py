"""Rounding weights to a few bits, with as little harm as possible.

The decoder reads a short sample text, loading one matrix at a time, and each matrix is converted
as it comes up, knowing what inputs it meets:

1. The few columns that matter most stay in float16. They carry activations thousands of times
   larger than the rest, which would swamp any rounding.
2. The other columns are scaled, so that the error is shared evenly between weights and inputs.
3. A Hadamard rotation mixes columns, after which a row is bell-shaped and one scale serves it.
4. That scale is the one, of several tried, with the least squared error.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import cache, partial
from itertools import islice
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from glasschat.engine.backends.base import Pass
from glasschat.engine.backends.cpu.jit.language import LANES
from glasschat.engine.backends.cpu.kernels.formats import IntegerFormat
from glasschat.engine.backends.cpu.kernels.linear import WIDE_FORMAT
from glasschat.engine.backends.cpu.quantise.packed import (
    Matrix,
    PackedWeights,
    by_expert,
    pack_floats,
    pad_to,
)
from glasschat.engine.backends.eager.operations import TorchOperations
from glasschat.engine.backends.lookup import embed, embed_for_layers, read_vector
from glasschat.engine.model.decoder import forward
from glasschat.weights import tensors
from glasschat.weights.checkpoint import Checkpoint
from glasschat.weights.common.errors import CheckpointError
from glasschat.weights.common.progress import Progress, Reporter

# The best even spacing of 2^bits levels for a normal distribution, in standard deviations.
SPACING = {4: 0.3352, 5: 0.1881, 6: 0.1041, 7: 0.0569, 8: 0.0308}
SPACINGS_TRIED = (0.84, 0.92, 1.0, 1.1, 1.25)
BANDS_IN_MEMORY = 64
Band = tuple[int, NDArray[Any]]


def convert(
    checkpoint: Checkpoint, packed: PackedWeights, sample: list[int], threads: int, report: Reporter
) -> None:
    sample = sample[: checkpoint.spec.max_context]
    for_layers = embed_for_layers(checkpoint, sample)
    work = Pass.stateless(embed(checkpoint, sample, 0), layer_embeddings=for_layers)
    # Threads take a band each. Torch's own meet after every small step, and crawl on a busy CPU.
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with ThreadPoolExecutor(threads) as pool:
            converter = _Converter(checkpoint, packed, work, pool, report)
            forward(converter, checkpoint.spec, torch.from_numpy(work.embeddings))
    finally:
        torch.set_num_threads(before)


class _Converter(TorchOperations):
    def __init__(
        self,
        checkpoint: Checkpoint,
        packed: PackedWeights,
        work: Pass,
        pool: Executor,
        report: Reporter,
    ) -> None:
        vectors = {name: torch.from_numpy(read_vector(checkpoint, name)) for name in packed.vectors}
        super().__init__(checkpoint.spec, vectors, work)
        self._checkpoint, self._packed, self._pool, self._report = checkpoint, packed, pool, report
        self._done = 0

    def _each_band[T](self, function: Callable[[Band], T], tensor: tensors.Tensor) -> Iterator[T]:
        bands = tensor.bands(4 * LANES)
        while some := list(islice(bands, BANDS_IN_MEMORY)):
            yield from self._pool.map(function, some)

    def _survey(self, x: Tensor, tensor: tensors.Tensor) -> tuple[Tensor, Tensor]:
        """Each column's mean and mean square, and the product with `x`."""

        def survey(band: Band) -> tuple[Tensor, Tensor]:
            rows = torch.from_numpy(tensors.widen(band[1]))
            moments = torch.stack([rows.sum(0), rows.square().sum(0)]) / tensor.shape[0]
            return moments, functional.linear(x, rows)

        moments, products = zip(*self._each_band(survey, tensor), strict=True)
        return torch.stack(moments).sum(0), torch.cat(products, 1)

    def linear(self, x: Tensor, name: str) -> Tensor:
        matrix = self._packed.matrices[name]
        tensor = self._checkpoint.tensors[f"{name}.weight"]
        moments, product = self._survey(x[: 0 if name == "head" else None], tensor)
        self._convert(name, matrix, tensor, moments, x.square().mean(0))
        self._count_one()
        return product + self.weights.get(f"{name}.bias", 0)

    def expert_linear(self, x: Tensor, chosen: Tensor, name: str) -> Tensor:
        whole = self._packed.matrices[name]
        experts = list(by_expert(whole, self._checkpoint.tensors[f"{name}.weight"]))
        inputs = x.reshape(len(x), -1, x.shape[-1]).expand(*chosen.shape, -1)
        result = x.new_empty(*chosen.shape, whole.rows)
        all_moments = []
        for number, (_, tensor) in enumerate(experts):
            moments, result[chosen == number] = self._survey(inputs[chosen == number], tensor)
            all_moments.append(moments)
        moments = torch.stack(all_moments).mean(0)
        for matrix, tensor in experts:
            self._convert(name, matrix, tensor, moments, inputs.square().mean((0, 1)))
        self._count_one()
        bias = self.weights.get(f"{name}.bias")
        return result if bias is None else result + bias.view(whole.experts, -1)[chosen]

    def _convert(
        self,
        name: str,
        matrix: Matrix,
        tensor: tensors.Tensor,
        moments: Tensor,
        input_power: Tensor,
    ) -> None:
        mean, weight_power = moments
        if not (weight_power + input_power).isfinite().all():
            raise CheckpointError(
                f"The weights in or before {name} are not all finite numbers. "
                "The checkpoint is damaged: download or save it again."
            )
        if not isinstance(matrix.layout.format, IntegerFormat):
            pack_floats(matrix, tensor)
            return
        # What all rows of the head share moves every logit alike, which changes no probability.
        shared = mean * (name == "head" and not self.spec.logit_cap and not tensor.code_bits)
        factors = _weigh_columns(matrix, (weight_power - shared**2).abs(), input_power)
        list(self._each_band(partial(_pack_band, matrix, tensor, shared, factors), tensor))

    def _count_one(self) -> None:
        self._done += 1
        task = f"Converting to {self._packed.precision}"
        self._report(Progress(task, self._done, len(self._packed.matrices)))


def _weigh_columns(matrix: Matrix, weight_power: Tensor, input_power: Tensor) -> Tensor:
    """Sets the wide columns and the inputs' multipliers, and returns the weights' own."""
    layout, form = matrix.layout, matrix.layout.format
    assert isinstance(form, IntegerFormat)
    wide = (weight_power * input_power).topk(layout.wide).indices
    narrow = torch.ones(layout.columns).index_fill(0, wide, 0)
    # A column that the sample left quiet may be loud in other text: never trust it fully.
    input_power = input_power + 0.2 * input_power.median() + 1e-20
    weight_power = weight_power + 0.01 * weight_power.mean() + 1e-20
    signs = torch.randint(2, narrow.shape, generator=torch.Generator().manual_seed(0)) * 2 - 1
    balance = (input_power / weight_power) ** 0.25 * signs
    matrix.wide_columns[0] = wide.numpy()
    multipliers = narrow if form.grouped else narrow / balance
    matrix.multipliers[0] = pad_to(multipliers.numpy(), layout.padded_columns)
    return balance * narrow


def _pack_band(
    matrix: Matrix, tensor: tensors.Tensor, shared: Tensor, factors: Tensor, band: Band
) -> None:
    (first, stored), layout, form = band, matrix.layout, matrix.layout.format
    assert isinstance(form, IntegerFormat)
    strips = matrix.strips_of(first, len(stored))
    count = len(strips) * LANES
    rows = torch.from_numpy(pad_to(tensors.widen(stored), count, layout.columns)) - shared
    kept = WIDE_FORMAT.pack(rows[:, torch.from_numpy(matrix.wide_columns[0])].half().numpy())
    strips[:, : layout.steps_start] = kept.reshape(len(strips), -1).view(np.uint8)
    if form.grouped:
        coded = tensor.codes().floats(first, first + len(stored))
        own_codes, affine = np.hsplit(pad_to(coded, count, coded.shape[1]), [layout.columns])
        steps = form.pack(own_codes.astype(np.uint8), *np.hsplit(affine, 2))
    else:
        padding = (0, layout.padded_columns - layout.columns)
        rotated = _rotate(functional.pad(rows * factors, padding), layout.rotation)
        codes, scales = _round(rotated, form.bits)
        steps = form.pack(codes.numpy())
        strips[:, layout.steps_end :] = scales.numpy().reshape(len(strips), -1).view(np.uint8)
    strips[:, layout.steps_start : layout.steps_end] = steps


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
