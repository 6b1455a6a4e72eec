"""Every family against `transformers`, on both backends and quantised."""

import numpy as np
import pytest
import torch

from glasschat.engine import load
from tests.support import tiny

IDS = tiny.random_ids(300)
every_family = pytest.mark.parametrize("variant", tiny.VARIANTS)


@every_family
@pytest.mark.parametrize("backend", ["cpu", "torch"])
def test_logprobs_match_past_the_window_and_after_a_rewind(checkpoints, variant, backend):
    ours, theirs = load(checkpoints(variant), backend=backend), tiny.reference(checkpoints(variant))
    actual = tiny.log_softmax(tiny.all_logits(ours, IDS, ours.cache))
    np.testing.assert_allclose(actual, tiny.reference_logprobs(theirs, IDS), atol=5e-4)
    # 160 is where the Phi-3 variant switches to its long frequencies.
    for length in (250, 40, 159, 160, 161, 162):
        ids = [*IDS[: length - 1], 7]
        actual = tiny.log_softmax(ours.cache.logits(ids))
        np.testing.assert_allclose(actual, tiny.reference_logprobs(theirs, ids)[-1], atol=5e-4)


@every_family
def test_backends_agree_at_every_tap(checkpoints, variant):
    models = [load(checkpoints(variant), backend=backend) for backend in ("cpu", "torch")]
    (cpu,), (eager,) = (m.cache.passes(IDS[:140], 130, taps=m.runner.taps.names) for m in models)
    assert cpu.keys() == eager.keys()
    assert len(cpu) > 40
    for name in cpu:
        np.testing.assert_allclose(cpu[name], eager[name], atol=3e-4, err_msg=name)


@every_family
def test_quantised_models_stay_close(checkpoints, variant):
    expected = tiny.reference_logprobs(tiny.reference(checkpoints(variant)), IDS)
    q8, q4 = (
        tiny.divergence(
            expected,
            tiny.log_softmax(tiny.all_logits(load(checkpoints(variant), precision=p), IDS)),
        )
        for p in ("q8", "q4")
    )
    assert 0 < q8 < 0.02
    assert q8 < q4 < 0.5


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("variant", ["llama3", "gpt2"])
def test_sharded_sixteen_bit_weights_are_read_exactly(tmp_path, variant, dtype):
    folder = tiny.write(tmp_path / "model", variant, dtype, shard="100KB")
    assert len(list(folder.glob("*.safetensors"))) > 2
    actual = tiny.log_softmax(tiny.all_logits(load(folder, backend="cpu"), IDS[:50]))
    np.testing.assert_allclose(
        actual, tiny.reference_logprobs(tiny.reference(folder), IDS[:50]), atol=5e-4
    )
