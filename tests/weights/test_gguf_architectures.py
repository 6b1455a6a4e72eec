"""A GGUF file of every architecture, against transformers on its source and llama.cpp on itself."""

import numpy as np
import pytest

from benchmarks.gguf_writer import convert, write_file
from glasschat.engine import CheckpointError, load
from glasschat.weights.checkpoint import open_checkpoint
from glasschat.weights.formats.gguf_architectures import ARCHITECTURES
from tests.support import llama_cpp, tiny
from tests.support.ggufs import SOURCES, assert_as_llama_cpp, assert_as_transformers

# Families that a file does not tell from another.
UNTOLD = {
    "granitemoehybrid": "granite",
    "granitemoeshared": "granitemoe",
    "gemma4_unified_text": "gemma4_text",
}
# llama.cpp reads these from its command line only.
OPTIONS = {"qwen3-yarn-betas": ["--yarn-beta-fast", "4", "--yarn-beta-slow", "2"]}


@pytest.fixture
def changed(gguf_sources, tmp_path):
    def write(source, keys=(), tensors=()):
        fields, stored = convert(gguf_sources(source))
        prefix = fields["general.architecture"]
        for key, value in dict(keys).items():
            fields[key if key.startswith("general.") else f"{prefix}.{key}"] = value
        return write_file(tmp_path / "m.gguf", fields, stored | dict(tensors))

    return write


def test_every_architecture_has_a_source(gguf_sources):
    written = {convert(gguf_sources(name))[0]["general.architecture"] for name in SOURCES}
    assert written == ARCHITECTURES.keys() - {"granitehybrid"}  # see test_gguf_layouts.py


@pytest.mark.parametrize("name", SOURCES)
def test_it_computes_what_its_source_does(gguf_sources, changed, name):
    file = changed(name)
    assert_as_transformers(file, gguf_sources(name), tiny.random_ids(150))
    family = open_checkpoint(gguf_sources(name)).spec.family
    assert open_checkpoint(file).spec.family == UNTOLD.get(family, family)


@pytest.mark.parametrize("name", SOURCES)
def test_it_computes_what_llama_cpp_does(llama_tool, changed, name):
    assert_as_llama_cpp(llama_tool, changed(name), llama_cpp.TEXT, *OPTIONS.get(name, ()))


def test_longrope_changes_its_factors_past_the_trained_length(llama_tool, gguf_sources, changed):
    file = changed("phi3-longrope")
    ids = assert_as_llama_cpp(llama_tool, file, llama_cpp.TEXT * 2, context=512)
    assert len(ids) > 256
    assert_as_transformers(file, gguf_sources("phi3-longrope"), ids)


def test_phi3_keeps_its_window_which_llama_cpp_leaves_out(checkpoints, tmp_path):
    file = write_file(tmp_path / "m.gguf", *convert(checkpoints("phi3")))
    assert_as_transformers(file, checkpoints("phi3"), tiny.random_ids(200))


def test_a_list_says_which_layers_slide(tmp_path):
    source = tiny.write(tmp_path / "source", "gemma3", query_pre_attn_scalar=16)
    fields, tensors = convert(source)
    fields["gemma3.attention.sliding_window_pattern"] = [True, False, True, False]
    file = write_file(tmp_path / "m.gguf", fields, tensors)
    assert_as_transformers(file, source, tiny.random_ids(60))


@pytest.mark.parametrize(("variant", "depth"), [("gemma2", 46), ("gemma3", 62)])
def test_the_largest_gemmas_scale_attention_by_width_over_heads(tmp_path, variant, depth):
    source = tiny.write(tmp_path / "m", variant, num_hidden_layers=depth, query_pre_attn_scalar=12)
    file = write_file(tmp_path / "m.gguf", *convert(source))
    assert open_checkpoint(file).spec.layers[0].mixer.scale == 12**-0.5


UNSTRETCHED = {"rope.scaling.type": None, "rope.scaling.factor": None}


@pytest.mark.parametrize(
    ("source", "keys"),
    [
        ("llama", {"rope.scaling.factor": 4.0}),
        ("llama", {"rope.scale_linear": 4.0}),
        ("llama", {"rope.scaling.type": "none", "rope.scaling.factor": 4.0}),
        ("llama", {"rope.scaling.attn_factor": 1.3, "rope.freq_base": None}),
        ("llama", {"rope.scaling.type": "yarn", "rope.scaling.factor": 4.0}),
        ("llama", {"attention.head_count": [6] * 4, "feed_forward_length": [100] * 4}),
        ("llama", {"expert_count": 0, "vocab_size": 407, "attention.causal": True}),
        ("llama3", {"rope.scaling.type": "linear", "rope.scaling.factor": 2.0}),
        ("llama3", {"rope.scaling.type": "yarn", "rope.scaling.factor": 2.0}),
        ("qwen2-yarn", {"rope.scaling.attn_factor": 0.8}),
        ("qwen2-yarn", {"rope.scaling.factor": None, "use_parallel_residual": True}),
        ("phi3-longrope", {"rope.scaling.attn_factor": None}),
        ("gemma2", {"attention.sliding_window": None}),
        ("gemma2", {"attn_logit_softcapping": None, "final_logit_softcapping": None}),
        ("gemma2", {"attention.sliding_window_pattern": 3, "rope.freq_base_swa": 50.0}),
        ("gemma2", {"rope.scaling.factor": 4.0}),
        ("gemma3", {"attention.sliding_window": None}),
        ("gemma3", {"attention.sliding_window_pattern": 2, "rope.freq_base_swa": None}),
        ("gemma3", {"final_logit_softcapping": 3.0, "attn_logit_softcapping": 1.0}),
        ("granite", {"attention.scale": None, "residual_scale": None, "embedding_scale": None}),
        ("granite", {"rope.scaling.finetuned": False, "ssm.conv_kernel": 4, "expert_count": 0}),
        ("ministral3", {"rope.scaling.yarn_log_multiplier": None}),
        ("olmo3", {"attention.sliding_window_pattern": None, "rope.freq_base_swa": None}),
        ("gemma4", {"final_logit_softcapping": None, "rope.freq_base_swa": 70.0}),
        ("gemma3", UNSTRETCHED | {"rope.freq_base": None}),
        ("gemma3", {"rope.scaling.type": "yarn", "rope.scaling.attn_factor": 1.2}),
    ],
    ids=lambda value: value if isinstance(value, str) else "+".join(value),
)
def test_keys_and_their_defaults_mean_what_they_do_to_llama_cpp(llama_tool, changed, source, keys):
    assert_as_llama_cpp(llama_tool, changed(source, keys))


def test_biases_are_there_or_not_part_by_part(llama_tool, changed):
    absent = {f"blk.{n}.attn_output.bias": None for n in range(4)}
    assert_as_llama_cpp(llama_tool, changed("llama-biased-linear", tensors=absent))
    absent = {f"blk.{n}.attn_{part}.bias": None for n in range(4) for part in "qkv"}
    assert_as_llama_cpp(llama_tool, changed("qwen2-yarn", tensors=absent))


def test_llamas_query_key_and_value_may_be_one_tensor(llama_tool, gguf_sources, tmp_path):
    fields, tensors = convert(gguf_sources("llama"))
    for n in range(4):
        parts = [tensors.pop(f"blk.{n}.attn_{part}.weight") for part in "qkv"]
        tensors[f"blk.{n}.attn_qkv.weight"] = np.concatenate(parts)
    assert_as_llama_cpp(llama_tool, write_file(tmp_path / "m.gguf", fields, tensors))


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("attention.causal", False),
        ("attention.clamp_kqv", 8.0),
        ("attention.max_alibi_bias", 8.0),
        ("attention.scale", 0.5),
        ("attention.value_length", 8),
        ("attention.key_length_swa", 8),
        ("attention.sliding_window", 20),
        ("attention.shared_kv_layers", 2),
        ("expert_weights_scale", 2.5),
        ("nextn_predict_layers", 1),
        ("pooling_type", 1),
        ("logit_scale", 2.0),
        ("final_logit_softcapping", 30.0),
        ("rope.dimension_count", 6),
        ("rope.dimension_sections", [2, 2, 2, 0]),
        ("rope.scaling.type", "dynamic"),
        ("rope.scaling.yarn_log_multiplier", 0.1),
        ("rope.scaling.yarn_ext_factor", 0.5),
        ("a_key_of_next_year", 1),
    ],
)
def test_a_key_that_is_not_computed_is_refused_by_name(changed, key, value):
    with pytest.raises(CheckpointError, match=rf"m\.gguf has llama\.{key} .* not supported"):
        load(changed("llama", {key: value}))


@pytest.mark.parametrize(
    "name",
    [
        "output.bias",
        "output_norm.bias",
        "blk.1.attn_q.bias",
        "blk.0.attn_q.scale",
        "blk.0.attn_q_norm.weight",
        "blk.0.attn_sinks.weight",
        "blk.0.ffn_gate_inp.weight",
        "blk.4.attn_norm.weight",
        "cls.output.weight",
    ],
)
def test_a_tensor_that_is_not_computed_with_is_refused_by_name(changed, name):
    with pytest.raises(CheckpointError, match=f"tensor '{name}', which is not supported"):
        load(changed("llama", tensors={name: np.ones(72, np.float32)}))


@pytest.mark.parametrize(
    ("keys", "tensors", "message"),
    [
        ({"general.type": "adapter"}, {"token_embd.weight": None}, "a LoRA adapter"),
        ({"general.architecture": "controlvector"}, {}, "a control vector"),
        ({"general.architecture": "clip"}, {}, "a projector"),
        ({"general.architecture": "t5"}, {"token_embd.weight": None}, "general.architecture 't5'"),
        ({}, {"token_embd.weight": None}, "holds no language model"),
        ({}, {"blk.2.ffn_up.weight": None}, "m.gguf lacks the tensor blk.2.ffn_up.weight"),
        ({"feed_forward_length": 99}, {}, r"m.gguf, blk.0.ffn_gate.weight \+ .* \[198, 72\]"),
        ({"attention.head_count_kv": 4}, {}, "llama.attention.head_count_kv should be a divisor"),
        ({"attention.head_count_kv": [2, 2, 1, 2]}, {}, r"blk.2.attn_q.weight \+ .* \[96, 72\]"),
        ({"feed_forward_length": [100, 100, 0, 100]}, {}, "feed_forward_length should be a pos"),
        ({"feed_forward_length": [100, 100]}, {}, "feed_forward_length should be a list of 4"),
        ({"expert_count": 8}, {}, "llama.expert_used_count should be"),
        ({"block_count": None}, {}, "m.gguf, llama.block_count should be"),
        ({"rope.scaling.type": "longrope"}, {}, "lacks 6 positive numbers in rope_factors_short"),
        ({}, {"rope_freqs.weight": np.zeros(6, np.float32)}, "positive numbers in rope_freqs"),
    ],
)
def test_the_message_blames_what_is_at_fault(changed, keys, tensors, message):
    with pytest.raises(CheckpointError, match=message):
        load(changed("llama", keys, tensors))
