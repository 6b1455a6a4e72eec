"""Converting a model's weights to a few bits.

The decoder reads a short sample text, loading one matrix at a time, and each matrix is rounded as
it comes up, knowing what inputs it meets.
"""

import math
from collections.abc import Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from glasschat.engine.backends.base import Pass
from glasschat.engine.backends.cpu.kernels.scaled_format import ScaledFormat
from glasschat.engine.backends.cpu.quantise.bands import Band, BandWorkers
from glasschat.engine.backends.cpu.quantise.expert_samples import ExpertSamples
from glasschat.engine.backends.cpu.quantise.rounding import pack_band, weigh_columns
from glasschat.engine.backends.cpu.runtime.packed import PackedWeights, by_expert, pack_floats
from glasschat.engine.backends.eager.operations import TorchOperations
from glasschat.engine.backends.lookup import embed, embed_for_layers, read_vector
from glasschat.engine.model.decoder import forward
from glasschat.weights.checkpoint import Checkpoint
from glasschat.weights.common.errors import CheckpointError
from glasschat.weights.common.progress import Progress, Reporter
from glasschat.weights.layers import Experts
from glasschat.weights.spec import part_of
from glasschat.weights.tensors import widen

PROGRESS_STEPS = 1000


def convert(
    checkpoint: Checkpoint, packed: PackedWeights, sample: list[int], threads: int, report: Reporter
) -> None:
    sample = sample[: checkpoint.spec.max_context]
    for_layers = embed_for_layers(checkpoint, sample)
    embeddings = embed(checkpoint, sample, range(len(sample)))
    work = Pass.stateless(embeddings, layer_embeddings=for_layers)
    # Threads take a band each. Torch's own meet after every small step, and crawl on a busy CPU.
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    pool = ThreadPoolExecutor(threads)
    try:
        converter = _Converter(checkpoint, packed, work, pool, report)
        forward(converter, checkpoint.spec, torch.from_numpy(work.embeddings))
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(before)


class _Survey(NamedTuple):
    """What reading a matrix shows."""

    mean: Tensor  # of each column
    power: Tensor  # each column's mean square
    product: Tensor  # with the sample's inputs


def _survey_band(x: Tensor, height: int, band: Band) -> tuple[Tensor, Tensor]:
    rows = torch.from_numpy(widen(band[1]))
    moments = torch.stack([rows.sum(0), rows.square().sum(0)]) / height
    return moments, functional.linear(x, rows)


def _power(x: Tensor) -> Tensor:
    return x.square().mean(0)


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
        self._checkpoint = checkpoint
        self._packed = packed
        self._report = report
        self._workers = BandWorkers(pool, self._advance)
        self._samples: ExpertSamples  # of the layer at hand
        self._weights_read = 0
        # Each weight is read twice: to be surveyed, and to be packed.
        self._weights_to_read = 2 * sum(map(math.prod, self.spec.matrix_shapes().values()))

    def linear(self, x: Tensor, name: str) -> Tensor:
        is_head = name == "head"
        (survey,) = self._survey(name, [x[:0] if is_head else x])  # no logits are needed
        # What all rows of the head share moves every logit alike, which changes no probability.
        shared = survey.mean * (is_head and not self.spec.logit_cap)
        self._pack(name, [(survey.power - shared**2).abs()], [_power(x)], shared)
        return survey.product

    def route(self, scores: Tensor, experts: Experts) -> tuple[Tensor, Tensor]:
        chosen, shares = super().route(scores, experts)
        self._samples = ExpertSamples(scores, chosen)
        return chosen, shares

    def expert_linear(self, x: Tensor, chosen: Tensor, name: str) -> Tensor:
        """Between a layer's two products, rows go expert by expert, and include near misses."""
        if part_of(name) == "experts_in":
            surveys = self._survey(name, [x[tokens] for tokens in self._samples.tokens])
            # They all read one input, so each counts alike, however seldom it is chosen.
            weight_power = torch.stack([survey.power for survey in surveys]).mean(0)
            self._pack(name, [weight_power], [_power(x)])
            return torch.cat([survey.product for survey in surveys])
        inputs = self._samples.by_expert(x)
        surveys = self._survey(name, inputs)
        self._pack(name, [survey.power for survey in surveys], [_power(own) for own in inputs])
        return self._samples.by_choice([survey.product for survey in surveys])

    def _survey(self, name: str, inputs: Sequence[Tensor]) -> list[_Survey]:
        """One for each expert of the matrix. A plain matrix is its own only expert."""
        matrix = self._packed.matrices[name]
        experts = by_expert(matrix, self._checkpoint.tensors[f"{name}.weight"])
        jobs = [
            (tensor, partial(_survey_band, x, matrix.rows))
            for (_, tensor), x in zip(experts, inputs, strict=True)
        ]
        biases = self.weights.get(f"{name}.bias", torch.zeros(len(jobs))).chunk(len(jobs))
        surveys = []
        for bands, bias in zip(self._workers.run(jobs), biases, strict=True):
            moments, products = zip(*bands, strict=True)
            mean, power = torch.stack(moments).sum(0)
            surveys.append(_Survey(mean, power, torch.cat(products, 1) + bias))
        return surveys

    def _pack(
        self,
        name: str,
        weight_powers: Sequence[Tensor],
        input_powers: Sequence[Tensor],
        shared: Tensor | float = 0.0,
    ) -> None:
        """The powers are given for each different input that the matrix's experts read."""
        if not all(power.isfinite().all() for power in (*weight_powers, *input_powers)):
            raise CheckpointError(
                f"The weights in or before {name} are not all finite numbers. "
                "The checkpoint is damaged: download or save it again."
            )
        matrix = self._packed.matrices[name]
        whole = self._checkpoint.tensors[f"{name}.weight"]
        if not isinstance(matrix.layout.format, ScaledFormat):
            pack_floats(matrix, whole)
            self._advance(math.prod(whole.shape))
            return
        powers = enumerate(zip(weight_powers, input_powers, strict=True))
        factors = [weigh_columns(matrix.expert(number), *pair) for number, pair in powers]
        jobs = [
            (tensor, partial(pack_band, expert, shared, factors[number % len(factors)]))
            for number, (expert, tensor) in enumerate(by_expert(matrix, whole))
        ]
        self._workers.run(jobs)

    def _advance(self, weights: int) -> None:
        before = self._steps_done()
        self._weights_read += weights
        if self._steps_done() > before:
            task = f"Converting to {self._packed.precision}"
            self._report(Progress(task, self._steps_done(), PROGRESS_STEPS))

    def _steps_done(self) -> int:
        return self._weights_read * PROGRESS_STEPS // self._weights_to_read
