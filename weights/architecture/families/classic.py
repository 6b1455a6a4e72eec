"""Llama, its near relatives, and the models that came before it."""

from glasschat.weights.architecture.blocks import rotates
from glasschat.weights.architecture.family import GROUPED_KEYS, WINDOW_KEYS, Family
from glasschat.weights.architecture.naming import LLAMA_PARTS, Naming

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
_CLASSIC_DENSE = {"gated": False, "bias": True}

FAMILIES = {
    "llama": Family(
        "LlamaForCausalLM", optional_keys=GROUPED_KEYS | {"attention_bias", "mlp_bias"}
    ),
    "phi3": Family(
        "Phi3ForCausalLM",
        Naming(PHI3_PARTS),
        defaults={
            "rms_norm_eps": 1e-5,
            "original_max_position_embeddings": 4096,
            "max_position_embeddings": 4096,
        },
        optional_keys=GROUPED_KEYS | {"sliding_window", "partial_rotary_factor"},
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
        optional_keys=GROUPED_KEYS
        | WINDOW_KEYS
        | {"use_sliding_window"}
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
