"""From a config to a `ModelSpec`."""

from dataclasses import replace

from glasschat.weights.architecture.config import Config
from glasschat.weights.architecture.families import FAMILIES, Family, rotates
from glasschat.weights.architecture.rotary import TRAINED, read_rotary, rope_settings
from glasschat.weights.layers import Activation, Attention, Dense, LayerSpec
from glasschat.weights.spec import ModelSpec

MAX_LAYERS = 1024
MAX_HEAD_WIDTH = 1024
ACTIVATIONS: dict[str, Activation] = {
    "silu": "silu",
    "swish": "silu",
    "gelu": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_fast": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "relu": "relu",
}
# Switches that change the arithmetic, with the only value that we compute.
FIXED: dict[str, object] = {
    "is_causal": True,
    "per_layer_config": {},
    "pruned_heads": {},
    "transformers_weights": None,
    "scale_attn_weights": True,
    "scale_attn_by_inverse_layer_idx": False,
    "add_cross_attention": False,
    "use_bidirectional_attention": False,
    "rope_interleaved": False,
    "num_local_experts": 0,
}


def describe(config: Config) -> ModelSpec:
    family = config.choice("model_type", FAMILIES)
    config = config.with_defaults(family.defaults)
    config = config.with_values(
        {usual: config.get(own, family.defaults.get(own)) for usual, own in family.renamed.items()}
    )
    for key, supported in FIXED.items():
        config.require(key, supported)

    width = config.size("hidden_size")
    dense = Dense(config.size("intermediate_size", 4 * width), bias=bool(config.get("mlp_bias")))
    dense = replace(dense, **family.dense_traits)
    mixers = _mixers(config, family, _attention(config, family))
    stretches_late = any(mixer.rotary and mixer.rotary.long_frequencies for mixer in mixers)
    spec = ModelSpec(
        family=config.get("model_type"),
        vocab_size=config.size("vocab_size"),
        width=width,
        layers=tuple(LayerSpec(mixer, dense) for mixer in mixers),
        max_context=config.size("max_position_embeddings", 2048),
        norm_epsilon=config.number("rms_norm_eps", 1e-6),
        activation=config.choice("hidden_act", ACTIVATIONS, "silu"),
        tied_head=bool(config.get("tie_word_embeddings")),
        embedding_scale=width**0.5 if family.scaled_embedding else 1.0,
        parallel_block=bool(config.get("use_parallel_residual")),
        logit_cap=config.optional_number("final_logit_softcapping"),
        long_context_from=rope_settings(config, sliding=False).size(TRAINED)
        if stretches_late
        else None,
    )
    return replace(spec, **family.traits)


def _attention(config: Config, family: Family) -> Attention:
    """What all of a model's attention layers have in common."""
    heads = config.size("num_attention_heads")
    kv_heads = config.size("num_key_value_heads", heads)
    if heads % kv_heads:
        raise config.invalid("num_key_value_heads", "a divisor of num_attention_heads")
    head_width = config.size("head_dim", config.size("hidden_size") // heads, most=MAX_HEAD_WIDTH)
    attention = Attention(
        heads,
        kv_heads,
        head_width,
        scale=config.number("query_pre_attn_scalar", head_width) ** -0.5,
        cap=config.optional_number("attn_logit_softcapping"),
        qkv_bias=bool(config.get("attention_bias")),
        out_bias=bool(config.get("attention_bias")),
    )
    return replace(attention, **family.attention_traits)


def _mixers(config: Config, family: Family, attention: Attention) -> list[Attention]:
    count = config.size("num_hidden_layers", most=MAX_LAYERS)
    usual = [
        "sliding_attention" if family.slides(config, n) else "full_attention" for n in range(count)
    ]
    windowed = config.get("sliding_window") and config.get("use_sliding_window", True)
    kinds = {"sliding_attention": True, "full_attention": False}
    mixers = []
    for n, kind in enumerate(config.items("layer_types", count, usual)):
        sliding = Config({"layer_types": kind}, config.file).choice("layer_types", kinds)
        rotary = None
        if rotates(config, n) and not family.traits.get("learned_positions"):
            rotary = read_rotary(rope_settings(config, sliding=sliding), attention.head_width)
        window = config.size("sliding_window") if sliding and windowed else None
        mixers.append(replace(attention, rotary=rotary, window=window))
    return mixers
