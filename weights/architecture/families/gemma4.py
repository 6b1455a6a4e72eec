"""Gemma 4, whose layers differ from each other in several ways."""

from dataclasses import replace
from typing import Any

from glasschat.weights.architecture.blocks import (
    MAX_HEAD_WIDTH,
    layer_count,
    read_experts,
)
from glasschat.weights.architecture.config import Config
from glasschat.weights.architecture.family import FULL, GROUPED_KEYS, SLIDING, WINDOW_KEYS, Family
from glasschat.weights.architecture.naming import (
    OUTPUT_NORM_PARTS,
    Naming,
    Parameter,
    expert_parts,
)
from glasschat.weights.layers import Attention, Dense, LayerSpec

PARTS = (
    OUTPUT_NORM_PARTS
    | expert_parts("experts")
    | {
        "output_scale": (Parameter("layer_scalar"),),
        "layer_embedding": ("embed_tokens_per_layer",),
        "layer_projection": ("per_layer_model_projection",),
        "layer_projection_norm": ("per_layer_projection_norm",),
        "embedding_gate": ("per_layer_input_gate",),
        "embedding_out": ("per_layer_projection",),
        "embedding_out_norm": ("post_per_layer_input_norm",),
        "router": ("router.proj",),
        "router_norm": (Parameter("router.scale"),),
        "expert_scales": (Parameter("router.per_expert_scale"),),
        "experts_norm": ("pre_feedforward_layernorm_2",),
        "experts_out_norm": ("post_feedforward_layernorm_2",),
        "dense_out_norm": ("post_feedforward_layernorm_1",),
    }
)
MAX_LAYER_EMBEDDING_WIDTH = 4096


def _restate(config: Config) -> Config:
    count = layer_count(config)
    usual = [SLIDING if (n + 1) % 6 else FULL for n in range(count)]
    # The last layer sees everything, whatever the list says.
    kinds = [*config.items("layer_types", count, usual)[:-1], FULL]
    full_heads = {"head_dim": config.size("global_head_dim", 512, most=MAX_HEAD_WIDTH)}
    if config.get("attention_k_eq_v") and config.get("num_global_key_value_heads"):
        full_heads["num_key_value_heads"] = config.size("num_global_key_value_heads")
    by_layer = {str(n): full_heads for n, kind in enumerate(kinds) if kind == FULL}
    config = config.with_defaults({"per_layer_config": by_layer})
    if config.get("use_bidirectional_attention") == "vision":  # text still looks only back
        config = config.with_values({"use_bidirectional_attention": False})
    return config.with_values({"layer_types": kinds})


def _complete(config: Config, layer: LayerSpec, earlier: list[LayerSpec]) -> LayerSpec:
    mixer = layer.mixer
    assert isinstance(mixer, Attention)
    if config.get("attention_k_eq_v") and config.get("layer_types")[len(earlier)] == FULL:
        mixer = replace(mixer, values_from_keys=True)
    count = layer_count(config)
    first_sharing = count - config.count("num_kv_shared_layers", most=count - 1)
    if len(earlier) >= first_sharing:
        mixer = replace(mixer, cache_of=_cache_owner(config, mixer, earlier, first_sharing))
        if config.get("use_double_wide_mlp"):
            layer = replace(layer, dense=Dense(2 * config.size("intermediate_size")))
    if config.get("enable_moe_block"):
        experts = read_experts(
            config, "moe_intermediate_size", "top_k_experts", own_norms=True, scaled=True
        )
        layer = replace(layer, experts=experts)
    return replace(layer, mixer=mixer)


def _cache_owner(config: Config, mixer: Attention, earlier: list[LayerSpec], owners: int) -> int:
    """The last layer of the same kind among the first `owners`, which have caches of their own."""
    kinds = config.get("layer_types")
    kind = kinds[len(earlier)]
    if kind not in kinds[:owners]:
        raise config.invalid(
            "num_kv_shared_layers", f"small enough to leave a {kind} layer its own cache"
        )
    n = max(n for n in range(owners) if kinds[n] == kind)
    owner = earlier[n].mixer
    assert isinstance(owner, Attention)
    if (owner.kv_heads, owner.head_width) != (mixer.kv_heads, mixer.head_width):
        raise config.invalid("per_layer_config", "the same for layers that share a cache")
    return n


def _read_layer_embedding(config: Config) -> dict[str, Any]:
    width = config.count("hidden_size_per_layer_input", most=MAX_LAYER_EMBEDDING_WIDTH)
    if width:
        config.require("vocab_size_per_layer_input", config.size("vocab_size"))
    return {"layer_embedding_width": width}


_DEFAULTS = {
    "vocab_size": 262_144,
    "head_dim": 256,
    "tie_word_embeddings": True,
    "hidden_activation": "gelu_pytorch_tanh",
    "rope_parameters": {
        SLIDING: {"rope_type": "default", "rope_theta": 1e4},
        FULL: {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6},
    },
}
_KEYS = (
    (GROUPED_KEYS - {"rope_theta"}) | WINDOW_KEYS | {"attention_bias", "final_logit_softcapping"}
)
_UNIFIED = Family(
    "Gemma4UnifiedForCausalLM",
    Naming(PARTS),
    defaults=_DEFAULTS | {"sliding_window": 1024, "max_position_embeddings": 262_144},
    renamed={"hidden_act": "hidden_activation"},
    optional_keys=_KEYS,
    traits={"output_norms": True, "scaled_layers": True},
    attention_traits={"query_key_norm": "head", "value_norm": True, "scale": 1.0},
    scaled_embedding=True,
    rope_by_layer_kind=True,
    heads_by_layer=True,
    restate=_restate,
    complete=_complete,
)

FAMILIES = {
    "gemma4_text": replace(
        _UNIFIED,
        class_name="Gemma4ForCausalLM",
        defaults=_DEFAULTS
        | {
            "sliding_window": 512,
            "max_position_embeddings": 131_072,
            "hidden_size_per_layer_input": 256,
        },
        optional_keys=_KEYS | {"enable_moe_block"},
        read_traits=_read_layer_embedding,
    ),
    "gemma4_unified_text": _UNIFIED,
}
