"""Converting a model with experts to a few bits."""

import zlib

import numpy as np
import pytest
import torch

from glasschat.engine.backends.cpu.backend import CpuBackend
from glasschat.engine.backends.cpu.jit.isa import choose_isa
from glasschat.engine.backends.cpu.kernels.linear import Layout
from glasschat.engine.backends.cpu.kernels.scaled_format import ScaledFormat
from glasschat.engine.backends.cpu.quantise.loading import (
    FORMAT_VERSION,
    converted_path,
    loading_weights,
)
from glasschat.engine.backends.cpu.quantise.rounding import pack_band
from glasschat.engine.backends.cpu.runtime.packed import PackedWeights
from glasschat.engine.backends.eager.backend import TorchBackend
from glasschat.engine.cache import Cache
from glasschat.engine.runner import Runner
from glasschat.weights.checkpoint import Checkpoint
from glasschat.weights.common.errors import CheckpointError
from glasschat.weights.common.progress import ignore_progress
from glasschat.weights.layers import Attention, Experts, LayerSpec
from glasschat.weights.spec import ModelSpec
from glasschat.weights.tensors import InMemory

WIDTH = 128
EXPERTS = Experts(count=8, chosen=2, width=128, bias=True)
LAYER = LayerSpec(Attention(heads=2, kv_heads=2, head_width=16, scale=0.25), None, EXPERTS)
SPEC = ModelSpec("test", 400, WIDTH, (LAYER,), 512, 1e-6, "silu", tied_head=False)
RARE_EXPERT = 5
SAMPLE = list(range(150))
RARE_TOKENS = list(range(300, 360))  # only these choose the rare expert
LOUD_NEURONS = np.arange(EXPERTS.count * 6).reshape(EXPERTS.count, 6)
TAPS = frozenset({"0.experts", "0.mlp"})


def random_weights():
    random = np.random.default_rng(0)
    weights = {}
    for name, shape in SPEC.tensor_shapes().items():
        weights[name] = random.normal(size=shape) / shape[-1] ** 0.5
        if "norm" in name:
            weights[name] = np.ones(shape)
    weights["embedding.weight"] *= 10
    weights["0.attention_out.weight"] *= 0.1
    weights["embedding.weight"][:, 0] = -3
    weights["embedding.weight"][RARE_TOKENS, 0] = 3
    weights["0.router.weight"][RARE_EXPERT, 0] = 20
    # As in trained models, each expert has a few loud neurons, and no two have the same.
    gate_and_up = weights["0.experts_in.weight"].reshape(EXPERTS.count, 2, EXPERTS.width, WIDTH)
    down = weights["0.experts_out.weight"].reshape(EXPERTS.count, WIDTH, EXPERTS.width)
    for expert, neurons in enumerate(LOUD_NEURONS):
        gate_and_up[expert, 1, neurons] *= 300
        down[expert, :, neurons] /= 100
    return weights


def checkpoint_of(weights, stamp):
    tensors = {name: InMemory(np.float32(values)) for name, values in weights.items()}
    return Checkpoint("test", SPEC, tensors, None, (), None, 0, stamp)


def convert(checkpoint, precision, report=ignore_progress, threads=2):
    with loading_weights(checkpoint, precision, threads, lambda text: SAMPLE, report) as weights:
        return weights


def tapped(checkpoint, backend, ids):
    (result,) = Cache(Runner(checkpoint, backend)).passes(ids, 0, taps=TAPS)
    return result


def test_an_expert_that_the_sample_never_chooses_is_rounded_as_well_as_the_others():
    checkpoint = checkpoint_of(random_weights(), "rare")
    exact = TorchBackend(checkpoint, "exact", "cpu", 1, ignore_progress)
    assert RARE_EXPERT not in tapped(checkpoint, exact, SAMPLE)["0.experts"]
    assert (tapped(checkpoint, exact, RARE_TOKENS)["0.experts"][:, 0] == RARE_EXPERT).all()
    weights = convert(checkpoint, "q4")
    rounded = CpuBackend(SPEC, weights, choose_isa(), 1, ignore_progress)

    def error(ids):
        expected, actual = (tapped(checkpoint, b, ids)["0.mlp"] for b in (exact, rounded))
        sizes = np.linalg.norm(expected, axis=1)
        return np.median(np.linalg.norm(actual - expected, axis=1) / sizes)

    assert 0 < error(RARE_TOKENS) < 1.3 * error(list(range(200, 260))) < 0.3


def test_progress_moves_within_a_layer_and_threads_change_no_byte():
    reports = []
    weights = convert(checkpoint_of(random_weights(), "watched"), "q8", reports.append)
    shares = [r.done / r.total for r in reports if r.task == "Converting to q8"]
    assert shares == sorted(shares)
    assert shares[-1] == 1
    assert np.diff(shares).max() < 0.1
    alone = convert(checkpoint_of(random_weights(), "alone"), "q8", threads=1)
    assert np.array_equal(weights.memory, alone.memory)


def test_a_cancelled_conversion_leaves_no_copy():
    def cancel(progress):
        if progress.done > progress.total / 2:
            raise KeyboardInterrupt

    checkpoint = checkpoint_of(random_weights(), "cancelled")
    with pytest.raises(KeyboardInterrupt):
        convert(checkpoint, "q8", cancel)
    assert not converted_path(checkpoint, "q8").exists()


def test_damage_in_an_expert_that_the_sample_never_chooses_is_found():
    weights = random_weights()
    weights["0.experts_out.weight"][RARE_EXPERT * WIDTH, 3] = np.nan
    with pytest.raises(CheckpointError, match=r"0\.experts_out are not all finite"):
        convert(checkpoint_of(weights, "damaged"), "q8")


def test_the_format_version_changes_with_the_format():
    """Users' copies are keyed by the version. If the checksum changes, raise the version too."""
    checkpoint = checkpoint_of(random_weights(), "format")
    layouts = {
        name: {0: Layout(ScaledFormat(4 + number % 4), columns, 8)}
        for number, (name, (_, columns)) in enumerate(SPEC.matrix_shapes().items())
    }
    weights = PackedWeights(checkpoint, "q8", layouts)
    for matrix in weights.matrices.values():
        matrix.multipliers[:] = 2
        matrix.wide_columns[:] = np.arange(8)
        columns = matrix.layout.columns
        # Sums of these are exact, so every machine rounds them alike.
        rows = np.float32(np.arange(16 * columns) ** 2 % 61 - 30).reshape(16, columns)
        pack_band(matrix.expert(0), 0.0, torch.ones(columns), (0, rows))
    assert (FORMAT_VERSION, zlib.crc32(weights.memory)) == (2, 2739851183)
