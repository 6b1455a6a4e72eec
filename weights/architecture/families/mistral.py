"""Mistral, Mixtral and Ministral."""

from dataclasses import replace

from glasschat.weights.architecture.blocks import (
    read_experts,
)
from glasschat.weights.architecture.config import Config
from glasschat.weights.architecture.family import GROUPED_KEYS, WINDOW_KEYS, Family
from glasschat.weights.architecture.naming import (
    LLAMA_PARTS,
    Naming,
    expert_parts,
)
from glasschat.weights.architecture.rotary import TRAINED
from glasschat.weights.layers import Attention, LayerSpec

MIXTRAL_NAMING = Naming(
    LLAMA_PARTS | expert_parts("block_sparse_moe.experts") | {"router": ("block_sparse_moe.gate",)},
    aliases={".mlp.": ".block_sparse_moe."},
    separate_experts={
        "experts_in": ("block_sparse_moe.experts.{}.w1", "block_sparse_moe.experts.{}.w3"),
        "experts_out": ("block_sparse_moe.experts.{}.w2",),
    },
)


def _with_experts(config: Config, layer: LayerSpec, earlier: list[LayerSpec]) -> LayerSpec:
    return LayerSpec(layer.mixer, None, read_experts(config, "intermediate_size"))


def _with_growing_queries(config: Config, layer: LayerSpec, earlier: list[LayerSpec]) -> LayerSpec:
    rope = config.section("rope_parameters")
    if not rope.get("llama_4_scaling_beta"):
        return layer
    assert isinstance(layer.mixer, Attention)
    assert layer.mixer.rotary
    growth = rope.number("llama_4_scaling_beta")
    rotary = replace(layer.mixer.rotary, growth=growth, growth_period=rope.size(TRAINED))
    return replace(layer, mixer=replace(layer.mixer, rotary=rotary))


_DEFAULTS = {"num_key_value_heads": 8, "max_position_embeddings": 131_072}
_MISTRAL = Family(
    "MistralForCausalLM",
    defaults=_DEFAULTS | {"sliding_window": 4096},
    optional_keys=GROUPED_KEYS | WINDOW_KEYS,
    slides=lambda config, layer: True,
)

FAMILIES = {
    "mistral": _MISTRAL,
    "ministral": replace(_MISTRAL, class_name="MinistralForCausalLM"),
    "ministral3": Family(
        "Ministral3ForCausalLM",
        defaults=_DEFAULTS
        | {
            "head_dim": 128,
            "max_position_embeddings": 262_144,
            "rms_norm_eps": 1e-5,
            "rope_parameters": {
                "rope_type": "yarn",
                "rope_theta": 1e6,
                "factor": 16,
                TRAINED: 16384,
                "mscale": 1,
                "mscale_all_dim": 1,
                "llama_4_scaling_beta": 0.1,
            },
        },
        optional_keys=GROUPED_KEYS | {"sliding_window"},
        slides=lambda config, layer: True,
        complete=_with_growing_queries,
    ),
    "mixtral": Family(
        "MixtralForCausalLM",
        MIXTRAL_NAMING,
        defaults=_DEFAULTS
        | {
            "rms_norm_eps": 1e-5,
            "rope_theta": 1e6,
            "num_local_experts": 8,
            "num_experts_per_tok": 2,
        },
        optional_keys=GROUPED_KEYS | {"sliding_window"},
        slides=lambda config, layer: True,
        complete=_with_experts,
    ),
}
