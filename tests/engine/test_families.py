"""Every family against `transformers`, on both backends and quantised."""

from functools import cache

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from glasschat.engine import load
from tests.support import tiny

IDS = tiny.random_ids(300)
TOLERANCE = 5e-4
every_family = pytest.mark.parametrize("variant", tiny.VARIANTS)


# 160 is where the Phi-3 variant switches to its long frequencies.
REWOUND = [[*IDS[: length - 1], 7] for length in (250, 40, 159, 160, 161, 162)]


@cache
def expected_logprobs(folder):
    """At every position of `IDS`, and at the end of each of `REWOUND`."""
    theirs = tiny.reference(folder)
    ends = [tiny.reference_logprobs(theirs, ids)[-1].copy() for ids in REWOUND]
    return tiny.reference_logprobs(theirs, IDS), ends


@every_family
@pytest.mark.parametrize("backend", ["cpu", "torch"])
def test_logprobs_match_past_the_window_and_after_a_rewind(checkpoints, variant, backend):
    ours = load(checkpoints(variant), backend=backend)
    expected, ends = expected_logprobs(checkpoints(variant))
    actual = tiny.log_softmax(tiny.all_logits(ours, IDS, ours.cache))
    np.testing.assert_allclose(actual, expected, atol=TOLERANCE)
    for ids, end in zip(REWOUND, ends, strict=True):
        np.testing.assert_allclose(tiny.log_softmax(ours.cache.logits(ids)), end, atol=TOLERANCE)


# Settings, and tensors by the end of their names, each with a value that it might be mistaken for.
WRONG_DETAILS = [
    *(("granite", key, 1.0) for key in tiny.MULTIPLIERS),
    ("granite4", "position_embedding_type", "nope"),
    ("qwen3-moe", "norm_topk_prob", True),
    ("mixtral", "num_experts_per_tok", 2),
    ("olmo3", "sliding_window", 21),
    ("ministral3", "rope_parameters", tiny.MINISTRAL_ROPE | {"llama_4_scaling_beta": 0}),
    ("ministral3", "rope_parameters", tiny.MINISTRAL_ROPE | {"mscale_all_dim": 0}),
    ("gpt-oss", "rope_parameters", tiny.YARN),
    ("gpt-oss", "swiglu_limit", 7.0),
    ("gpt-oss", ".sinks", -100.0),
    ("gpt-oss", ".down_proj_bias", 0.0),
    ("gemma4", ".layer_scalar", 1.0),
    ("gemma4", ".embed_tokens_per_layer.weight", 0.0),
    ("gemma4-moe", ".per_expert_scale", 1.0),
    ("gemma4-moe", ".router.scale", 1.0),
    ("qwen3.5", ".dt_bias", 1.0),
    ("qwen3.5", ".A_log", -2.0),
    ("qwen3.5-moe", ".shared_expert_gate.weight", 0.0),
    ("lfm2", ".conv.conv.bias", 0.0),
]


@pytest.mark.parametrize(("variant", "detail", "value"), WRONG_DETAILS)
def test_a_wrong_detail_would_show(checkpoints, tmp_path, variant, detail, value):
    folder = tiny.copy(checkpoints(variant), tmp_path / "model")
    if detail.startswith("."):
        tensors = {
            name: torch.full_like(tensor, value) if name.endswith(detail) else tensor
            for name, tensor in load_file(checkpoints(variant) / "model.safetensors").items()
        }
        save_file(tensors, folder / "model.safetensors")
    else:
        tiny.edit_json(folder / "config.json", **{detail: value})
    actual = tiny.log_softmax(tiny.all_logits(load(folder, backend="cpu"), IDS[:100]))
    expected, _ = expected_logprobs(checkpoints(variant))
    assert np.abs(actual - expected[:100]).max() > 20 * TOLERANCE


def test_delta_net_alone_remembers_a_token_from_long_ago(tmp_path):
    folder = tiny.write(tmp_path, "qwen3.5", layer_types=["linear_attention"] * 4)
    model = load(folder, backend="cpu")
    one, other = (tiny.log_softmax(model.cache.logits([first, *IDS[:60]])) for first in (5, 6))
    assert np.abs(one - other).max() > 20 * TOLERANCE


@every_family
def test_backends_agree_at_every_tap(checkpoints, variant):
    models = [load(checkpoints(variant), backend=backend) for backend in ("cpu", "torch")]
    (cpu,), (eager,) = (m.cache.passes(IDS[:140], 130, taps=m.runner.taps.names) for m in models)
    assert cpu.keys() == eager.keys()
    assert len(cpu) > 30
    for name in cpu:
        np.testing.assert_allclose(cpu[name], eager[name], atol=3e-4, err_msg=name)


@every_family
def test_quantised_models_stay_close(checkpoints, variant):
    expected, _ = expected_logprobs(checkpoints(variant))
    q8, q4 = (
        tiny.divergence(
            expected,
            tiny.log_softmax(tiny.all_logits(load(checkpoints(variant), precision=p), IDS)),
        )
        for p in ("q8", "q4")
    )
    # A random router is often near a tie, where any rounding picks another expert.
    assert 0 < q8 < (0.03 if variant.endswith("moe") else 0.02)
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
