"""Gemma 2 and 3."""

from glasschat.weights.architecture.config import Config
from glasschat.weights.architecture.family import GROUPED_KEYS, WINDOW_KEYS, Family
from glasschat.weights.architecture.naming import OUTPUT_NORM_PARTS, Naming


def _slides(config: Config, layer: int) -> bool:
    return (layer + 1) % config.size("sliding_window_pattern", 6) != 0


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
_GEMMA_KEYS = (
    GROUPED_KEYS
    | WINDOW_KEYS
    | {"attention_bias", "query_pre_attn_scalar", "final_logit_softcapping"}
)
_GEMMA_TRAITS = {"norm_offset": 1.0, "output_norms": True}

FAMILIES = {
    "gemma2": Family(
        "Gemma2ForCausalLM",
        Naming(OUTPUT_NORM_PARTS),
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
        Naming(OUTPUT_NORM_PARTS),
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
        rope_by_layer_kind=True,
        slides=_slides,
    ),
}
