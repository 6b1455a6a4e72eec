"""Qwen 2, 3 and 3.5. Qwen 3.6 has the model types of 3.5."""

from dataclasses import replace

from glasschat.weights.architecture.blocks import (
    layer_count,
    read_delta_net,
    read_experts,
)
from glasschat.weights.architecture.config import Config
from glasschat.weights.architecture.family import FULL, GROUPED_KEYS, WINDOW_KEYS, Family
from glasschat.weights.architecture.naming import (
    LLAMA_PARTS,
    Naming,
    Parameter,
    expert_parts,
)
from glasschat.weights.layers import Dense, LayerSpec

MOE_NAMING = Naming(
    LLAMA_PARTS | expert_parts("mlp.experts") | {"router": ("mlp.gate",)},
    separate_experts={
        "experts_in": ("mlp.experts.{}.gate_proj", "mlp.experts.{}.up_proj"),
        "experts_out": ("mlp.experts.{}.down_proj",),
    },
)
DELTA_NET_PARTS: dict[str, tuple[str, ...]] = {
    "delta_in": ("linear_attn.in_proj_qkv", "linear_attn.in_proj_z"),
    "delta_rates": ("linear_attn.in_proj_b", "linear_attn.in_proj_a"),
    "convolution": ("linear_attn.conv1d",),
    "step_offset": (Parameter("linear_attn.dt_bias"),),
    "decay_rate": (Parameter("linear_attn.A_log"),),
    "delta_norm": ("linear_attn.norm",),
    "delta_out": ("linear_attn.out_proj",),
}
SHARED_EXPERT_PARTS = {
    "mlp_in": ("mlp.shared_expert.gate_proj", "mlp.shared_expert.up_proj"),
    "mlp_out": ("mlp.shared_expert.down_proj",),
    "shared_gate": ("mlp.shared_expert_gate",),
}


def _slides(config: Config, layer: int) -> bool:
    return bool(layer >= config.get("max_window_layers", 28))


def _with_experts(config: Config, layer: LayerSpec, earlier: list[LayerSpec]) -> LayerSpec:
    n = len(earlier)
    if n in config.indices("mlp_only_layers") or (n + 1) % config.size("decoder_sparse_step", 1):
        return layer
    normalised = bool(config.get("norm_topk_prob"))
    experts = read_experts(config, "moe_intermediate_size", normalised=normalised)
    return LayerSpec(layer.mixer, None, experts)


def _with_shared_expert(config: Config, layer: LayerSpec, earlier: list[LayerSpec]) -> LayerSpec:
    shared = Dense(config.size("shared_expert_intermediate_size"))
    experts = read_experts(config, "moe_intermediate_size", shared_gate=True)
    return LayerSpec(layer.mixer, shared, experts)


def _restate_hybrid(config: Config) -> Config:
    config.require("attn_output_gate", True)
    config.choice("output_gate_type", dict.fromkeys(("swish", "silu")), "swish")
    interval = config.size("full_attention_interval", 4)
    usual = ["linear_attention" if (n + 1) % interval else FULL for n in range(layer_count(config))]
    return config.with_values({"layer_types": config.get("layer_types", usual)})


_QWEN = {"use_sliding_window": False, "sliding_window": 4096, "max_position_embeddings": 32768}
_QWEN_KEYS = GROUPED_KEYS | WINDOW_KEYS | {"use_sliding_window"}
_HYBRID = Family(
    "Qwen3_5ForCausalLM",
    Naming(LLAMA_PARTS | DELTA_NET_PARTS),
    defaults={"head_dim": 256, "partial_rotary_factor": 0.25, "max_position_embeddings": 32768},
    optional_keys=GROUPED_KEYS | {"layer_types", "attention_bias", "partial_rotary_factor"},
    traits={"norm_offset": 1.0},
    attention_traits={"query_key_norm": "head", "gated": True},
    other_mixers={"linear_attention": read_delta_net},
    restate=_restate_hybrid,
)

FAMILIES = {
    "qwen2": Family(
        "Qwen2ForCausalLM",
        defaults=_QWEN,
        optional_keys=_QWEN_KEYS,
        attention_traits={"qkv_bias": True},
        slides=_slides,
    ),
    "qwen3": Family(
        "Qwen3ForCausalLM",
        defaults=_QWEN | {"head_dim": 128},
        optional_keys=_QWEN_KEYS | {"attention_bias"},
        attention_traits={"query_key_norm": "head"},
        slides=_slides,
    ),
    "qwen3_moe": Family(
        "Qwen3MoeForCausalLM",
        MOE_NAMING,
        defaults=_QWEN | {"num_local_experts": 128, "num_experts_per_tok": 8},
        optional_keys=(_QWEN_KEYS - {"layer_types"}) | {"attention_bias"},
        attention_traits={"query_key_norm": "head"},
        slides=lambda config, layer: True,
        complete=_with_experts,
    ),
    "qwen3_5_text": _HYBRID,
    "qwen3_5_moe_text": replace(
        _HYBRID,
        class_name="Qwen3_5MoeForCausalLM",
        naming=replace(
            MOE_NAMING, parts={**MOE_NAMING.parts, **DELTA_NET_PARTS, **SHARED_EXPERT_PARTS}
        ),
        defaults={**_HYBRID.defaults, "num_local_experts": 256, "num_experts_per_tok": 8},
        complete=_with_shared_expert,
    ),
}
