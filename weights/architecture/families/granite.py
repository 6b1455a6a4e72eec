"""Granite 3 and 4, without Mamba layers."""

from dataclasses import replace
from typing import Any

from glasschat.weights.architecture.blocks import (
    layer_count,
    read_experts,
)
from glasschat.weights.architecture.config import Config
from glasschat.weights.architecture.family import GROUPED_KEYS, Family
from glasschat.weights.architecture.naming import (
    LLAMA_PARTS,
    Naming,
)
from glasschat.weights.layers import Dense, LayerSpec

MOE_NAMING = Naming(
    LLAMA_PARTS
    | {
        "router": ("block_sparse_moe.router.layer",),
        "experts_in": ("block_sparse_moe.input_linear",),
        "experts_out": ("block_sparse_moe.output_linear",),
        "mlp_in": ("shared_mlp.input_linear",),
        "mlp_out": ("shared_mlp.output_linear",),
    },
    aliases={
        "router.weight": "router.layer.weight",
        "experts.gate_up_proj": "input_linear.weight",
        "experts.down_proj": "output_linear.weight",
    },
)


def _read_multipliers(config: Config) -> dict[str, Any]:
    return {
        "embedding_scale": config.number("embedding_multiplier", 1),
        "residual_scale": config.number("residual_multiplier", 1),
        "logit_scale": 1 / config.number("logits_scaling", 1),
    }


def _with_experts(config: Config, layer: LayerSpec, earlier: list[LayerSpec]) -> LayerSpec:
    shared_width = config.count("shared_intermediate_size")
    shared = Dense(shared_width) if shared_width else None
    if shared and not config.count("num_local_experts"):
        return LayerSpec(layer.mixer, shared)
    return LayerSpec(layer.mixer, shared, read_experts(config, "intermediate_size"))


def _restate_hybrid(config: Config) -> Config:
    count = layer_count(config)
    kinds = config.items("layer_types", count, config.get("layers_block_type", ["mamba"] * count))
    if "mamba" in kinds or "linear_attention" in kinds:
        raise config.with_values({"layer_types": "mamba"}).unsupported(
            "layer_types", "Use a Granite model without Mamba layers: one with no -h- in its name."
        )
    rotating = config.get("position_embedding_type") == "rope"
    return config.with_values({"layer_types": kinds, "no_rope_layers": [rotating] * count})


_KEYS = GROUPED_KEYS | {"attention_bias", "attention_multiplier"}
_MOE = Family(
    "GraniteMoeForCausalLM",
    MOE_NAMING,
    defaults={"attention_multiplier": 1, "num_local_experts": 8, "num_experts_per_tok": 2},
    optional_keys=_KEYS,
    complete=_with_experts,
    read_traits=_read_multipliers,
)

FAMILIES = {
    "granite": Family(
        "GraniteForCausalLM",
        defaults={"attention_multiplier": 1},
        optional_keys=_KEYS | {"mlp_bias"},
        read_traits=_read_multipliers,
    ),
    "granitemoe": _MOE,
    "granitemoeshared": replace(
        _MOE,
        class_name="GraniteMoeSharedForCausalLM",
        optional_keys=_KEYS | {"shared_intermediate_size"},
    ),
    "granitemoehybrid": replace(
        _MOE,
        class_name="GraniteMoeHybridForCausalLM",
        defaults={**_MOE.defaults, "shared_intermediate_size": 1024},
        optional_keys=_KEYS | {"shared_intermediate_size", "layer_types"},
        restate=_restate_hybrid,
    ),
}
