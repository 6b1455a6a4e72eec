"""Model families as data: how each one's config and tensor names map to ours."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from glasschat.weights.architecture.config import Config

LLAMA_PARTS = {
    "embedding": ("embed_tokens",),
    "attention_norm": ("input_layernorm",),
    "qkv": ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
    "query_norm": ("self_attn.q_norm",),
    "key_norm": ("self_attn.k_norm",),
    "attention_out": ("self_attn.o_proj",),
    "mlp_norm": ("post_attention_layernorm",),
    "mlp_in": ("mlp.gate_proj", "mlp.up_proj"),
    "mlp_out": ("mlp.down_proj",),
    "final_norm": ("norm",),
    "head": ("lm_head",),
}
GEMMA_PARTS = LLAMA_PARTS | {
    "attention_out_norm": ("post_attention_layernorm",),
    "mlp_norm": ("pre_feedforward_layernorm",),
    "mlp_out_norm": ("post_feedforward_layernorm",),
}
PHI3_PARTS = LLAMA_PARTS | {"qkv": ("self_attn.qkv_proj",), "mlp_in": ("mlp.gate_up_proj",)}
NEOX_PARTS = LLAMA_PARTS | {
    "embedding": ("embed_in",),
    "qkv": ("attention.query_key_value",),
    "attention_out": ("attention.dense",),
    "mlp_in": ("mlp.dense_h_to_4h",),
    "mlp_out": ("mlp.dense_4h_to_h",),
    "final_norm": ("final_layer_norm",),
    "head": ("embed_out",),
}
GPT2_PARTS = {
    "embedding": ("wte",),
    "positions": ("wpe",),
    "attention_norm": ("ln_1",),
    "qkv": ("attn.c_attn",),
    "attention_out": ("attn.c_proj",),
    "mlp_norm": ("ln_2",),
    "mlp_in": ("mlp.c_fc",),
    "mlp_out": ("mlp.c_proj",),
    "final_norm": ("ln_f",),
    "head": ("lm_head",),
}


@dataclass(frozen=True)
class Naming:
    """Our part → the checkpoint's parts, whose rows are stacked in this order."""

    parts: Mapping[str, tuple[str, ...]]
    layer: str = "layers.{}."
    # Present or not, according to which class saved the checkpoint.
    prefixes: tuple[str, ...] = ("language_model.", "model.", "language_model.")
    layers_transposed: bool = False
    qkv_by_head: bool = False  # rows run query, key, value for one head, then for the next
    aliases: Mapping[str, str] = field(default_factory=dict)  # another name of a part → the usual

    def source_names(self, name: str) -> list[str]:
        *layer, part, kind = name.split(".")
        stem = self.layer.format(*layer) if layer else ""
        return [f"{stem}{source}.{kind}" for source in self.parts[part]]

    def without_prefix(self, stored_name: str) -> str:
        for prefix in self.prefixes:
            stored_name = stored_name.removeprefix(prefix)
        part, dot, rest = stored_name.partition(".")
        return self.aliases.get(part, part) + dot + rest


@dataclass(frozen=True)
class Family:
    class_name: str  # of its language model in transformers
    naming: Naming = Naming(LLAMA_PARTS)
    defaults: Mapping[str, Any] = field(default_factory=dict)  # for keys that a config leaves out
    renamed: Mapping[str, str] = field(default_factory=dict)  # the usual key → this family's
    optional_keys: frozenset[str] = frozenset()  # those of `OPTIONAL_KEYS` that mean something here
    traits: Mapping[str, Any] = field(default_factory=dict)  # fixed fields of the ModelSpec
    attention_traits: Mapping[str, Any] = field(default_factory=dict)
    dense_traits: Mapping[str, Any] = field(default_factory=dict)
    scaled_embedding: bool = False
    # Whether a layer has a sliding window, where the config has no `layer_types`.
    slides: Callable[[Config, int], bool] = lambda config, layer: False


def _qwen_slides(config: Config, layer: int) -> bool:
    return bool(layer >= config.get("max_window_layers", 28))


def _gemma3_slides(config: Config, layer: int) -> bool:
    return (layer + 1) % config.size("sliding_window_pattern", 6) != 0


def rotates(config: Config, layer: int) -> bool:
    if config.get("no_rope_layers"):
        return bool(config.items("no_rope_layers", layer + 1)[layer])
    skipping = config.get("no_rope_layer_interval")
    return not skipping or (layer + 1) % config.size("no_rope_layer_interval") != 0


_QWEN = {"use_sliding_window": False, "sliding_window": 4096, "max_position_embeddings": 32768}
_GEMMA = {
    "hidden_size": 2304,
    "intermediate_size": 9216,
    "num_hidden_layers": 26,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "head_dim": 256,
    "query_pre_attn_scalar": 256,
    "sliding_window": 4096,
    "tie_word_embeddings": True,
    "hidden_activation": "gelu_pytorch_tanh",
}
_GROUPED = frozenset({"num_key_value_heads", "head_dim", "rope_theta"})
_WINDOWED = frozenset({"sliding_window", "layer_types"})
_QWEN_KEYS = _GROUPED | _WINDOWED | {"use_sliding_window"}
_GEMMA_KEYS = (
    _GROUPED | _WINDOWED | {"attention_bias", "query_pre_attn_scalar", "final_logit_softcapping"}
)
_GEMMA_TRAITS = {"norm_offset": 1.0, "output_norms": True}
_CLASSIC_DENSE = {"gated": False, "bias": True}

FAMILIES = {
    "llama": Family("LlamaForCausalLM", optional_keys=_GROUPED | {"attention_bias", "mlp_bias"}),
    "mistral": Family(
        "MistralForCausalLM",
        defaults={
            "sliding_window": 4096,
            "num_key_value_heads": 8,
            "max_position_embeddings": 131_072,
        },
        optional_keys=_GROUPED | _WINDOWED,
        slides=lambda config, layer: True,
    ),
    "qwen2": Family(
        "Qwen2ForCausalLM",
        defaults=_QWEN,
        optional_keys=_QWEN_KEYS,
        attention_traits={"qkv_bias": True},
        slides=_qwen_slides,
    ),
    "qwen3": Family(
        "Qwen3ForCausalLM",
        defaults=_QWEN | {"head_dim": 128},
        optional_keys=_QWEN_KEYS | {"attention_bias"},
        attention_traits={"query_key_norm": "head"},
        slides=_qwen_slides,
    ),
    "gemma2": Family(
        "Gemma2ForCausalLM",
        Naming(GEMMA_PARTS),
        defaults=_GEMMA
        | {
            "max_position_embeddings": 8192,
            "attn_logit_softcapping": 50.0,
            "final_logit_softcapping": 30.0,
        },
        renamed={"hidden_act": "hidden_activation"},
        optional_keys=_GEMMA_KEYS | {"attn_logit_softcapping"},
        traits=_GEMMA_TRAITS,
        scaled_embedding=True,
        slides=lambda config, layer: layer % 2 == 0,
    ),
    "gemma3_text": Family(
        "Gemma3ForCausalLM",
        Naming(GEMMA_PARTS),
        defaults=_GEMMA
        | {
            "vocab_size": 262_208,
            "max_position_embeddings": 131_072,
            "rope_theta": 1e6,
            "rope_local_base_freq": 1e4,
        },
        renamed={"hidden_act": "hidden_activation"},
        optional_keys=_GEMMA_KEYS | {"rope_local_base_freq"},
        traits=_GEMMA_TRAITS,
        attention_traits={"query_key_norm": "head", "cap": None},
        scaled_embedding=True,
        slides=_gemma3_slides,
    ),
    "phi3": Family(
        "Phi3ForCausalLM",
        Naming(PHI3_PARTS),
        defaults={
            "rms_norm_eps": 1e-5,
            "original_max_position_embeddings": 4096,
            "max_position_embeddings": 4096,
        },
        optional_keys=_GROUPED | {"sliding_window", "partial_rotary_factor"},
        slides=lambda config, layer: True,
    ),
    "smollm3": Family(
        "SmolLM3ForCausalLM",
        defaults={
            "rope_theta": 2e6,
            "no_rope_layer_interval": 4,
            "use_sliding_window": False,
            "tie_word_embeddings": True,
            "max_position_embeddings": 32768,
        },
        optional_keys=_QWEN_KEYS
        | {"attention_bias", "mlp_bias", "no_rope_layers", "no_rope_layer_interval"},
        slides=lambda config, layer: not rotates(config, layer),
    ),
    "gpt_neox": Family(
        "GPTNeoXForCausalLM",
        Naming(
            NEOX_PARTS, prefixes=("gpt_neox.",), qkv_by_head=True, aliases={"lm_head": "embed_out"}
        ),
        defaults={
            "hidden_act": "gelu",
            "layer_norm_eps": 1e-5,
            "attention_bias": True,
            "rotary_pct": 0.25,
            "use_parallel_residual": True,
        },
        renamed={"rms_norm_eps": "layer_norm_eps"},
        optional_keys=frozenset(
            {"attention_bias", "use_parallel_residual", "rotary_pct", "rotary_emb_base"}
        ),
        traits={"norm": "layer"},
        dense_traits=_CLASSIC_DENSE,
    ),
    "gpt2": Family(
        "GPT2LMHeadModel",
        Naming(GPT2_PARTS, "h.{}.", ("transformer.",), layers_transposed=True),
        defaults={
            "activation_function": "gelu_new",
            "layer_norm_epsilon": 1e-5,
            "attention_bias": True,
            "n_positions": 1024,
            "tie_word_embeddings": True,
        },
        renamed={
            "hidden_size": "n_embd",
            "num_hidden_layers": "n_layer",
            "num_attention_heads": "n_head",
            "intermediate_size": "n_inner",
            "max_position_embeddings": "n_positions",
            "rms_norm_eps": "layer_norm_epsilon",
            "hidden_act": "activation_function",
        },
        traits={"norm": "layer", "learned_positions": True},
        dense_traits=_CLASSIC_DENSE,
    ),
}
# Keys that one family computes and another ignores.
OPTIONAL_KEYS = frozenset().union(*(family.optional_keys for family in FAMILIES.values()))
