"""The other forms in which converters and quantisers lay out the same model."""

import numpy as np
import pytest

from benchmarks.gguf_writer import convert, write_file
from glasschat.engine import CheckpointError, load
from glasschat.weights.formats.gguf_header import read_header
from glasschat.weights.formats.gguf_repairs import repaired
from tests.support import tiny
from tests.support.ggufs import assert_as_llama_cpp, assert_as_transformers, renamed

IDS = tiny.random_ids(80)
SPARE = np.ones((32, 32), np.float32)


@pytest.fixture
def file(tmp_path):
    return tmp_path / "m.gguf"


def fuse(tensors, fused, *parts):
    for name in [name for name in tensors if name.endswith(f".{parts[-1]}.weight")]:
        stem = name.removesuffix(f"{parts[-1]}.weight")
        pieces = [tensors.pop(f"{stem}{part}.weight") for part in parts]
        tensors[f"{stem}{fused}.weight"] = np.concatenate(pieces, axis=-2)


def respelled(names, changes):
    for old, new in changes.items():
        assert any(name.endswith(old) for name in names)
        names = {n.removesuffix(old) + new if n.endswith(old) else n: v for n, v in names.items()}
    return names


@pytest.mark.parametrize("name", ["qwen3.5-moe", "gemma4-moe"])
def test_experts_gate_and_up_may_be_one_tensor(llama_tool, gguf_sources, file, name):
    fields, tensors = convert(gguf_sources(name))
    fuse(tensors, "ffn_gate_up_exps", "ffn_gate_exps", "ffn_up_exps")
    assert_as_llama_cpp(llama_tool, write_file(file, fields, tensors))


def test_qwen35_as_newer_converters_write_it(tmp_path, file):
    """Fused projections, a list of layers, and a last layer that guesses a further token."""
    kinds = ["full_attention", "linear_attention", "linear_attention", "full_attention"]
    source = tiny.write(tmp_path / "source", "qwen3.5", layer_types=kinds)
    fields, tensors = convert(source)
    fuse(tensors, "attn_qkv_gate", "attn_qkv", "attn_gate")
    fuse(tensors, "ssm_beta_alpha", "ssm_beta", "ssm_alpha")
    fuse(tensors, "attn_qkv", "attn_q", "attn_k", "attn_v")
    tensors |= {"blk.4.nextn.eh_proj.weight": SPARE, "blk.4.attn_q.weight": SPARE}
    fields["qwen35.attention.recurrent_layers"] = [False, True, True, False, False]
    fields |= {"qwen35.block_count": 5, "qwen35.nextn_predict_layers": 1}
    assert_as_transformers(write_file(file, fields, tensors), source, IDS)


def test_gemma4_leaves_aside_the_keys_of_layers_that_share_a_cache(llama_tool, gguf_sources, file):
    fields, tensors = convert(gguf_sources("gemma4"))
    for part in ("attn_k", "attn_v", "attn_k_norm"):
        tensors[f"blk.5.{part}.weight"] = -tensors[f"blk.2.{part}.weight"]
    assert_as_llama_cpp(llama_tool, write_file(file, fields, tensors))


def test_gpt_oss_clamps_its_experts_where_llama_cpp_does(llama_tool, gguf_sources, file):
    fields, tensors = convert(gguf_sources("gpt-oss"))
    gains = {"ffn_gate_exps": 5, "ffn_up_exps": 5, "ffn_down_exps": 0.05}
    for n in range(4):
        for part, gain in gains.items():
            tensors[f"blk.{n}.{part}.weight"] *= gain
    assert_as_llama_cpp(llama_tool, write_file(file, fields, tensors))


def test_gpt_oss_does_not_round_the_ends_of_yarns_ramp(tmp_path, file):
    source = tiny.write(tmp_path / "source", "gpt-oss", swiglu_limit=7.0)
    fields, tensors = convert(source)
    del fields["gpt-oss.rope.scaling.yarn_truncate"]
    assert_as_transformers(write_file(file, fields, tensors), source, IDS)


def test_olmo3s_first_files_give_the_whole_of_yarns_factor(tmp_path, file):
    source = tiny.write(
        tmp_path / "source", "olmo3", rope_scaling=tiny.YARN | {"attention_factor": 1.5}
    )
    fields, tensors = convert(source)
    fields["olmo2.rope.scaling.attn_factor"] = 1.5
    assert_as_transformers(write_file(file, fields, tensors), source, IDS)


def test_a_granite_hybrid_is_read_unless_it_has_mamba_layers(gguf_sources, file):
    fields, tensors = convert(gguf_sources("granite4"))
    fields = renamed(fields, "granitehybrid") | {"granitehybrid.ssm.state_size": 128}
    fields["granitehybrid.attention.head_count_kv"] = [2, 2, 2, 2]
    assert_as_transformers(write_file(file, fields, tensors), gguf_sources("granite4"), IDS)
    fields["granitehybrid.attention.head_count_kv"] = [0, 0, 2, 0]
    with pytest.raises(CheckpointError, match="has Mamba-2 layers, which are not supported"):
        load(write_file(file, fields, tensors))


def test_shapes_may_be_padded_to_four_dimensions(gguf_sources, file):
    fields, tensors = convert(gguf_sources("qwen3.5-moe"))
    padded = {name: np.array(values, ndmin=4) for name, values in tensors.items()}
    assert_as_transformers(write_file(file, fields, padded), gguf_sources("qwen3.5-moe"), IDS)


# Its architecture, its spellings of ends of names, and the keys that it adds or leaves out.
OLLAMAS = {
    "gpt-oss": (
        "gptoss",
        {"attn_output.weight": "attn_out.weight", "attn_output.bias": "attn_out.bias"}
        | {"attn_sinks.weight": "attn_sinks", "post_attention_norm.weight": "ffn_norm.weight"},
        {"rope.scaling.type": None, "expert_feed_forward_length": None},
    ),
    "qwen3.5-moe": (
        "qwen35moe",
        {"ssm_dt.bias": "ssm_dt"},
        {"attention.head_count_kv": [0, 0, 2, 0], "ssm.v_head_reordered": True}
        | {"feed_forward_length": 0, "image_token_id": 9, "rope.mrope_interleaved": True},
    ),
    "gemma4-moe": (
        "gemma4",
        {"ffn_down_exps.scale": "ffn_gate_inp.per_expert_scale"},
        {"audio.block_count": 12, "vision.block_count": 16},
    ),
    "ministral3": (
        "mistral3",
        {
            "yarn_log_multiplier": "mscale_all_dim",
            "attention.temperature_scale": "rope.scaling_beta",
        },
        {"rope.scaling.mscale": 1.0, "rope.scaling.beta_fast": 32.0, "spatial_merge_size": 2},
    ),
    "lfm2": (
        "lfm2",
        {"token_embd_norm.weight": "output_norm.weight"},
        {"feed_forward_length": 100},
    ),
    "olmo3": ("olmo3", {}, {}),
}


@pytest.mark.parametrize("name", OLLAMAS)
def test_ollamas_spellings_mean_the_same(gguf_sources, file, name):
    architecture, spellings, keys = OLLAMAS[name]
    fields, tensors = convert(gguf_sources(name))
    everything = respelled(renamed(fields, architecture) | tensors, spellings)
    tensors = {k: v for k, v in everything.items() if isinstance(v, np.ndarray)}
    fields = {k: v for k, v in everything.items() if k not in tensors}
    fields |= {f"{architecture}.{key}": value for key, value in keys.items()}
    tensors |= dict.fromkeys(("v.blk.0.attn_q.weight", "a.conv.weight", "mtp.fc.weight"), SPARE)
    assert_as_transformers(write_file(file, fields, tensors), gguf_sources(name), IDS)


@pytest.mark.parametrize(
    ("architecture", "given", "meant"),
    [
        ("gptoss", ("gpt2", "default"), ("gpt2", "gpt-4o")),
        ("mistral3", ("gpt2", "default"), ("gpt2", "tekken")),
        ("mistral3", ("gpt2", "pixtral"), ("gpt2", "pixtral")),
        ("gemma4", ("llama", "gemma4"), ("gemma4", "gemma4")),
    ],
)
def test_ollamas_names_for_vocabularies_are_corrected(file, architecture, given, meant):
    keys = ("tokenizer.ggml.model", "tokenizer.ggml.pre")
    fields = {"general.architecture": architecture} | dict(zip(keys, given, strict=True))
    header = repaired(read_header(write_file(file, fields, {})))
    assert tuple(header.fields[key] for key in keys) == meant


@pytest.mark.parametrize(
    ("name", "keys", "tensors", "message"),
    [
        ("qwen3.5", {"prism.hadamard.version": 1}, {}, "has prism.hadamard.version 1, which"),
        ("qwen3.5", {"qwen35.expert_count": 4}, {}, "has qwen35.expert_count 4, which"),
        ("qwen3.5", {"qwen35.ssm.group_count": 4}, {}, "time_step_rank should be a multiple"),
        ("qwen3.5", {}, {"blk.4.attn_q.weight": SPARE}, "tensor 'blk.4.attn_q.weight', which"),
        ("qwen3-moe", {"qwen3moe.expert_gating_func": 2}, {}, "expert_gating_func 2, which"),
        ("qwen3-moe", {"qwen3moe.expert_used_count": 8}, {}, "used_count should be .* 1 to 7"),
        ("qwen3-moe", {}, {"blk.1.exp_probs_b.bias": SPARE}, "'blk.1.exp_probs_b.bias', which"),
        ("mixtral", {}, {"blk.0.ffn_up_exps.scale": SPARE}, "'blk.0.ffn_up_exps.scale', which"),
        ("mixtral", {}, {"blk.0.ffn_up_exps.weight": SPARE}, "should have the shape"),
        ("gemma4", {"gemma4.attention.shared_kv_layers": 4}, {}, "shared_kv_layers should be few"),
        ("gemma4", {"gemma4.attention.sliding_window_pattern": None}, {}, "should be a list"),
        ("ministral3", {"mistral3.rope.scaling.mscale": 0.5}, {}, "mscale 0.5, which"),
    ],
)
def test_what_is_not_computed_is_refused(gguf_sources, file, name, keys, tensors, message):
    fields, stored = convert(gguf_sources(name))
    with pytest.raises(CheckpointError, match=message):
        load(write_file(file, fields | keys, stored | tensors))
