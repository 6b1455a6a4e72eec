"""The settings of published models, and ones that make no sense."""

import contextlib
import copy
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

from glasschat.engine import CheckpointError
from glasschat.weights.architecture.config import Config
from glasschat.weights.architecture.config_json import describe_config_json

FULL = "full_attention"
SLIDING = "sliding_attention"
TRAINED = "original_max_position_embeddings"


def shape(model_type, vocabulary, width, layers, heads, kv_heads, **more):
    return {
        "model_type": model_type,
        "vocab_size": vocabulary,
        "hidden_size": width,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
    } | more


def wrapped(model_type, text, *, tied):
    return {"model_type": model_type, "text_config": text, "tie_word_embeddings": tied}


def gemma4(width, layers, heads, kv_heads, period=6, **more):
    usual = {
        "head_dim": 256,
        "global_head_dim": 512,
        "layer_types": ([SLIDING] * (period - 1) + [FULL]) * (layers // period),
        "final_logit_softcapping": 30.0,
        "num_experts": None,
        "rope_parameters": {
            FULL: {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6},
            SLIDING: {"rope_type": "default", "rope_theta": 1e4},
        },
    }
    text = shape("gemma4_text", 262_144, width, layers, heads, kv_heads, **usual | more)
    return wrapped("gemma4", text, tied=True)


LARGE_GEMMA = {
    "attention_k_eq_v": True,
    "hidden_size_per_layer_input": 0,
    "sliding_window": 1024,
    "use_bidirectional_attention": "vision",
}
QWEN_HYBRID = {
    "attn_output_gate": True,
    "full_attention_interval": 4,
    "head_dim": 256,
    "mtp_num_hidden_layers": 1,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 10_000_000,
        "partial_rotary_factor": 0.25,
        "mrope_interleaved": True,
        "mrope_section": [11, 11, 10],
    },
}
MINISTRAL_ROPE = {
    "rope_type": "yarn",
    "rope_theta": 1e6,
    "factor": 16.0,
    TRAINED: 16384,
    "mscale": 1.0,
    "mscale_all_dim": 1.0,
    "llama_4_scaling_beta": 0.1,
}
PUBLISHED = {
    "Gemma 4 E2B": gemma4(
        1536,
        35,
        8,
        1,
        period=5,
        intermediate_size=6144,
        num_kv_shared_layers=20,
        use_double_wide_mlp=True,
    ),
    "Gemma 4 E4B": gemma4(2560, 42, 8, 2, intermediate_size=10240, num_kv_shared_layers=18),
    "Gemma 4 26B A4B": gemma4(
        2816,
        30,
        16,
        8,
        intermediate_size=2112,
        num_global_key_value_heads=2,
        enable_moe_block=True,
        num_experts=128,
        top_k_experts=8,
        moe_intermediate_size=704,
        **LARGE_GEMMA,
    ),
    "Gemma 4 31B": gemma4(
        5376, 60, 32, 16, intermediate_size=21504, num_global_key_value_heads=4, **LARGE_GEMMA
    ),
    "Qwen3.5 0.8B": wrapped(
        "qwen3_5",
        shape(
            "qwen3_5_text",
            248_320,
            1024,
            24,
            8,
            2,
            intermediate_size=3584,
            linear_num_value_heads=16,
            tie_word_embeddings=True,
            **QWEN_HYBRID,
        ),
        tied=True,
    ),
    "Qwen3.5 122B A10B": wrapped(
        "qwen3_5_moe",
        shape(
            "qwen3_5_moe_text",
            248_320,
            3072,
            48,
            32,
            2,
            linear_num_value_heads=64,
            num_experts=256,
            num_experts_per_tok=8,
            moe_intermediate_size=1024,
            shared_expert_intermediate_size=1024,
            **QWEN_HYBRID,
        ),
        tied=False,
    ),
    "Qwen3 235B A22B": shape(
        "qwen3_moe",
        151_936,
        4096,
        94,
        64,
        4,
        head_dim=128,
        num_experts=128,
        num_experts_per_tok=8,
        moe_intermediate_size=1536,
        norm_topk_prob=True,
        rope_theta=1e6,
        rope_scaling=None,
        sliding_window=None,
    ),
    "Mixtral 8x7B": shape(
        "mixtral", 32000, 4096, 32, 32, 8, intermediate_size=14336, sliding_window=None
    ),
    "Ministral 3 3B": wrapped(
        "mistral3",
        shape(
            "ministral3",
            131_072,
            3072,
            26,
            32,
            8,
            intermediate_size=9216,
            rope_parameters=MINISTRAL_ROPE,
            tie_word_embeddings=True,
        ),
        tied=True,
    ),
    "Mistral Small 3.1": wrapped(
        "mistral3",
        shape(
            "mistral",
            131_072,
            5120,
            40,
            32,
            8,
            intermediate_size=32768,
            head_dim=128,
            rope_theta=1e9,
            sliding_window=None,
        ),
        tied=False,
    ),
    "gpt-oss 20B": shape(
        "gpt_oss",
        201_088,
        2880,
        24,
        64,
        8,
        intermediate_size=2880,
        num_local_experts=32,
        rope_theta=150_000,
        rope_scaling={"rope_type": "yarn", "factor": 32.0, TRAINED: 4096, "truncate": False},
    ),
    "LFM2 350M": shape(
        "lfm2", 65536, 1024, 16, 16, 8, block_ff_dim=6656, full_attn_idxs=[2, 5, 8, 10, 12, 14]
    ),
    "OLMo 3 7B": shape(
        "olmo3",
        100_278,
        4096,
        32,
        32,
        32,
        intermediate_size=11008,
        max_position_embeddings=65536,
        rope_theta=500_000,
        rope_scaling={
            "rope_type": "yarn",
            "factor": 8.0,
            TRAINED: 8192,
            "attention_factor": 1.2079441541679836,
        },
    ),
}


def describe(values):
    return describe_config_json(Config(values, Path("config.json")))


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_published_model_is_the_one_that_transformers_builds(name):
    spec = describe(PUBLISHED[name])
    config = transformers.AutoConfig.for_model(**copy.deepcopy(PUBLISHED[name])).get_text_config()
    with torch.device("meta"):
        theirs = transformers.AutoModelForCausalLM.from_config(config)
    scalars = len(spec.layers) if spec.scaled_layers else 0  # transformers calls these buffers
    assert spec.parameters == theirs.num_parameters() + scalars
    assert spec.max_context == config.max_position_embeddings

    rotary = type(theirs.model.rotary_emb)(config)
    attending = {
        n: layer.self_attn
        for n, layer in enumerate(theirs.model.layers)
        if hasattr(layer, "self_attn")
    }
    assert spec.attention_layers.keys() == attending.keys()
    for n, mixer in spec.attention_layers.items():
        assert mixer.window == getattr(attending[n], "sliding_window", None)
        assert mixer.scale == pytest.approx(attending[n].scaling)
        assert (mixer.cache_of is not None) == getattr(attending[n], "is_kv_shared_layer", False)
        if mixer.cache_of is not None:
            assert attending[mixer.cache_of].store_full_length_kv
        kind = "" if hasattr(rotary, "inv_freq") else f"{config.layer_types[n]}_"
        np.testing.assert_allclose(
            mixer.rotary.frequencies, getattr(rotary, f"{kind}inv_freq"), rtol=1e-5
        )
        assert mixer.rotary.amplitude == pytest.approx(getattr(rotary, f"{kind}attention_scaling"))


GRANITE = shape("granitemoehybrid", 100, 64, 2, 4, 2, intermediate_size=64)
REFUSED = [
    ("Mixtral 8x7B", {"num_experts_per_tok": 9}, "num_experts_per_tok should be .* 1 to 8"),
    ("Mixtral 8x7B", {"num_local_experts": 10**7}, "num_local_experts should be"),
    ("Mistral Small 3.1", {"model_type": "mistral4"}, "model_type 'mistral4'"),
    ("Mistral Small 3.1", {"num_local_experts": 8}, "num_local_experts 8"),
    ("Qwen3 235B A22B", {"mlp_only_layers": 3}, "mlp_only_layers should be a list"),
    ("Qwen3.5 0.8B", {"linear_num_key_heads": 3}, "a divisor of linear_num_value_heads"),
    ("Qwen3.5 0.8B", {"linear_conv_kernel_dim": 10**6}, "linear_conv_kernel_dim should be"),
    ("Qwen3.5 0.8B", {"output_gate_type": "sigmoid"}, "output_gate_type 'sigmoid'"),
    ("Qwen3.5 0.8B", {"layer_types": ["indexed_attention"] * 24}, "'indexed_attention'"),
    ("Gemma 4 E2B", {"num_kv_shared_layers": 35}, "num_kv_shared_layers should be"),
    ("Gemma 4 E2B", {"num_kv_shared_layers": 32}, "leave a full_attention layer its own cache"),
    ("Gemma 4 E2B", {"per_layer_config": {"34": {"head_dim": 64}}}, "layers that share a cache"),
    ("Gemma 4 E2B", {"per_layer_config": {"1": {"sliding_window": 4}}}, "'sliding_window'"),
    ("Gemma 4 E2B", {"use_bidirectional_attention": "all"}, "use_bidirectional_attention 'all'"),
    ("Gemma 4 E2B", {"vocab_size_per_layer_input": 9}, "vocab_size_per_layer_input 9"),
    ("Gemma 4 31B", {"num_global_key_value_heads": 5}, "a divisor of num_attention_heads"),
    ("gpt-oss 20B", {"swiglu_alpha": 1.0}, "swiglu_alpha 1.0"),
    ("LFM2 350M", {"block_ffn_dim_multiplier": 1e308}, "block_ffn_dim_multiplier should be"),
    ("OLMo 3 7B", {"rope_parameters": {"rope_type": "yarn"}}, "full_attention and sliding"),
]


@pytest.mark.parametrize(("name", "changes", "message"), REFUSED)
def test_settings_that_cannot_be_computed_are_refused_by_name(name, changes, message):
    values = copy.deepcopy(PUBLISHED[name])
    values.get("text_config", values).update(changes)
    with pytest.raises(CheckpointError, match=message):
        describe(values)


@pytest.mark.parametrize("name", PUBLISHED)
def test_nonsense_for_any_key_gets_a_message_or_is_let_be(name):
    """Any other exception would reach the user as a traceback."""
    values = copy.deepcopy(PUBLISHED[name])
    text = values.get("text_config", values)
    for key, original in list(text.items()):
        for nonsense in (None, -1, 0, 1e308, "x", [[]] * 99, {FULL: 1}):
            text[key] = nonsense
            with contextlib.suppress(CheckpointError):
                assert describe(values).parameters > 0
        text[key] = original


@pytest.mark.parametrize("kinds", [None, ["attention", "mamba"], [FULL, "linear_attention"]])
def test_mamba_layers_are_refused_by_name(kinds):
    with pytest.raises(CheckpointError, match="without Mamba layers"):
        describe(GRANITE | {"layer_types": kinds})
