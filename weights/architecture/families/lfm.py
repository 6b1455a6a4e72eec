"""LFM2, most of whose layers are short convolutions."""

import math

from glasschat.weights.architecture.blocks import (
    layer_count,
    read_short_convolution,
)
from glasschat.weights.architecture.config import MAX_SIZE, Config
from glasschat.weights.architecture.family import FULL, GROUPED_KEYS, Family
from glasschat.weights.architecture.naming import (
    LLAMA_PARTS,
    Naming,
)

PARTS = LLAMA_PARTS | {
    "attention_norm": ("operator_norm",),
    "query_norm": ("self_attn.q_layernorm",),
    "key_norm": ("self_attn.k_layernorm",),
    "attention_out": ("self_attn.out_proj",),
    "convolution_in": ("conv.in_proj",),
    "convolution": ("conv.conv",),
    "convolution_out": ("conv.out_proj",),
    "mlp_norm": ("ffn_norm",),
    "mlp_in": ("feed_forward.w1", "feed_forward.w3"),
    "mlp_out": ("feed_forward.w2",),
    "final_norm": ("embedding_norm",),
}


def _dense_width(config: Config) -> int:
    width = config.size("block_ff_dim" if config.get("block_ff_dim") else "intermediate_size")
    if not config.get("block_auto_adjust_ff_dim"):
        return width
    width = 2 * width // 3
    multiplier = config.optional_number("block_ffn_dim_multiplier")
    if multiplier is None:
        return width
    if multiplier * width > MAX_SIZE:
        raise config.invalid("block_ffn_dim_multiplier", "smaller")
    step = config.size("block_multiple_of", 256)
    return math.ceil(int(multiplier * width) / step) * step


def _restate(config: Config) -> Config:
    layers = range(layer_count(config))
    attending = layers if config.get("full_attn_idxs") is None else config.indices("full_attn_idxs")
    usual = [FULL if n in attending else "conv" for n in layers]
    return config.with_values(
        {
            "layer_types": config.get("layer_types", usual),
            "intermediate_size": _dense_width(config),
            "tie_word_embeddings": config.get("tie_embedding", config.get("tie_word_embeddings")),
        }
    )


FAMILIES = {
    "lfm2": Family(
        "Lfm2ForCausalLM",
        Naming(PARTS),
        defaults={
            "norm_eps": 1e-5,
            "rope_theta": 1e6,
            "max_position_embeddings": 128_000,
            "tie_word_embeddings": True,
            "block_auto_adjust_ff_dim": True,
            "block_ffn_dim_multiplier": 1,
        },
        renamed={"rms_norm_eps": "norm_eps"},
        optional_keys=GROUPED_KEYS | {"layer_types"},
        traits={"activation": "silu"},
        attention_traits={"query_key_norm": "head"},
        other_mixers={"conv": read_short_convolution},
        restate=_restate,
    )
}
