"""Products with converted weights, one kernel at a time."""

import functools

import numpy as np
import pytest

from glasschat.engine.backends.cpu.jit.isa import runnable_isas
from glasschat.engine.backends.cpu.kernels.linear import Layout, Linear
from glasschat.engine.backends.cpu.kernels.quantise import Quantise
from glasschat.engine.backends.cpu.kernels.rounding import RoundStrips
from glasschat.engine.backends.cpu.kernels.scaled_format import ScaledFormat
from glasschat.engine.backends.cpu.runtime.direct import run_kernel


def rounded_product(isa, bits, weights, x):
    """Of 64 rows whose columns have been rotated already, by the kernels that a model uses."""
    layout = Layout(ScaledFormat(bits), weights.shape[1])
    strips = np.zeros((4, layout.strip_bytes), np.uint8)
    run_kernel(
        RoundStrips(layout.format),
        isa,
        4,
        strips=strips,
        strip_bytes=layout.strip_bytes,
        scales_start=layout.format.scales_start(layout.steps),
        weights=np.ascontiguousarray(np.float32(weights).reshape(4, 16, -1).swapaxes(1, 2)),
        steps=layout.steps,
    )
    rounded, result = np.zeros((2, 1024), np.float32)
    ones = np.ones(layout.columns, np.float32)
    unused = {"wide": 0, "experts": 0, "bias": 0}
    run_kernel(
        Quantise(layout), isa, 1, result=rounded, x=np.float32(x), multipliers=ones, **unused
    )
    operands = {"result": result, "x": rounded, "strips": strips, "stream_strips": 1}
    run_kernel(Linear(layout, biased=False), isa, 1, **operands, **unused)
    return result[:64]


@pytest.mark.parametrize("bits", [4, 5, 6, 7])
@pytest.mark.parametrize("isa", runnable_isas(), ids=lambda isa: isa.name)
def test_weights_that_line_up_with_their_inputs_do_not_overflow(isa, bits):
    """A spike is spread evenly by the rotation, which gives the greatest sums that there are."""
    weights = np.repeat([1.0, -1.0], 32 * 320).reshape(64, 320)
    spikes = np.zeros(320)
    for sign in (1, -1):
        spikes[[0, 256]] = sign
        product = rounded_product(isa, bits, weights, spikes)
        np.testing.assert_allclose(product, sign * weights.sum(1), rtol=1.1 / 2**bits + 0.01)


@pytest.mark.parametrize("bits", [4, 5, 6, 7])
def test_factors_of_four_bits_round_about_as_well_as_a_float_for_each_32(bits):
    random = np.random.default_rng(bits)
    weights = random.normal(size=(64, 320))
    groups = weights.reshape(64, -1, 32)
    spacings = np.abs(groups).max(2, keepdims=True) / (2 ** (bits - 1) - 1)
    plain_error = np.mean((np.round(groups / spacings) * spacings - groups) ** 2)
    # A spike at each place in turn reads out the rounded weights through the whole rotation.
    columns = [rounded_product(runnable_isas()[0], bits, weights, x) for x in np.eye(320)]
    hadamard = functools.reduce(np.kron, [[[1, 1], [1, -1]]] * 8)
    expected = np.hstack([weights[:, :256] @ hadamard, weights[:, 256:] @ hadamard[:64, :64]])
    errors = (np.array(columns).T - expected) ** 2 / np.repeat([256, 64], [256, 64])
    assert 0.5 * plain_error < errors.mean() < 1.1 * plain_error
