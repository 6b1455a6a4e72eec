"""T5 and Flan-T5."""

from typing import Any

from glasschat.weights.architecture.blocks import MAX_LAYERS
from glasschat.weights.architecture.config import Config
from glasschat.weights.architecture.describe import ACTIVATIONS
from glasschat.weights.architecture.naming import Naming
from glasschat.weights.encoders.bert import MOST_POSITIONS
from glasschat.weights.encoders.spec import (
    CrossDecoderSpec,
    EncoderDecoderSpec,
    EncoderSpec,
    RelativePositions,
)
from glasschat.weights.layers import Attention, Dense, LayerSpec
from glasschat.weights.spec import ModelSpec

DEFAULTS = {
    "vocab_size": 32128,
    "d_model": 512,
    "d_kv": 64,
    "d_ff": 2048,
    "num_layers": 6,
    "num_heads": 8,
    "relative_attention_num_buckets": 32,
    "relative_attention_max_distance": 128,
    "layer_norm_epsilon": 1e-6,
    "feed_forward_proj": "relu",
    "n_positions": 512,
}
USUAL_CLASSES = ("T5ForConditionalGeneration", "T5WithLMHeadModel")


def describe_t5(config: Config) -> EncoderDecoderSpec:
    config = _with_implied_keys(config.with_defaults(DEFAULTS))
    if not any(name in str(config.get("architectures", USUAL_CLASSES)) for name in USUAL_CLASSES):
        raise config.unsupported("architectures", f"Use a {USUAL_CLASSES[0]}.")
    config.require("pruned_heads", {})
    start_token = config.count("pad_token_id")
    config.require("decoder_start_token_id", start_token)
    width = config.size("d_model")
    heads = config.size("num_heads")
    attention = Attention(heads, heads, config.size("d_kv"), scale=1.0)
    layer = LayerSpec(attention, Dense(config.size("d_ff"), bool(config.get("is_gated_act"))))
    relative = _relative_positions(config)
    window = config.size("n_positions", most=MOST_POSITIONS)
    shared: dict[str, Any] = {
        "family": "t5",
        "vocab_size": config.size("vocab_size"),
        "width": width,
        "norm_epsilon": config.number("layer_norm_epsilon"),
        "activation": config.choice("dense_act_fn", ACTIVATIONS),
        "tied_head": config.get("tie_word_embeddings") is not False,
    }
    depth = config.size("num_layers", most=MAX_LAYERS)
    encoder = EncoderSpec(**shared, layers=(layer,) * depth, max_context=window, relative=relative)
    shared |= {
        "layers": (layer,) * config.size("num_decoder_layers", depth, MAX_LAYERS),
        "max_context": 2 * window,
        "logit_scale": width**-0.5 if config.get("scale_decoder_outputs") else 1.0,
    }
    decoder = CrossDecoderSpec(**shared, relative=relative, start_token=start_token)
    return EncoderDecoderSpec(**shared, encoder=encoder, decoder=decoder)


def _with_implied_keys(config: Config) -> Config:
    """Newer configs state what transformers works out from older ones."""
    form = str(config.get("feed_forward_proj"))
    implied = {
        "is_gated_act": form.startswith("gated-"),
        "dense_act_fn": "gelu_new" if form == "gated-gelu" else form.removeprefix("gated-"),
        "scale_decoder_outputs": config.get("tie_word_embeddings") is not False,
    }
    return config.with_defaults(implied)


def _relative_positions(config: Config) -> RelativePositions:
    buckets = config.size("relative_attention_num_buckets")
    if buckets < 4:
        raise config.invalid("relative_attention_num_buckets", "at least 4")
    distance = config.size("relative_attention_max_distance")
    if distance <= buckets // 2:
        raise config.invalid("relative_attention_max_distance", f"over {buckets // 2}")
    return RelativePositions(buckets, distance)


def t5_naming(half: ModelSpec) -> Naming:
    is_encoder = half.kind == "encoder"
    stack = "encoder" if is_encoder else "decoder"
    last = "layer.1" if is_encoder else "layer.2"  # the decoder has cross-attention before it
    dense = half.layers[0].dense
    inputs = ("wi_0", "wi_1") if dense and dense.gated else ("wi",)
    parts = {
        "embedding": ("shared",),
        "position_bias": (f"{stack}.block.0.layer.0.SelfAttention.relative_attention_bias",),
        "attention_norm": ("layer.0.layer_norm",),
        "qkv": tuple(f"layer.0.SelfAttention.{name}" for name in "qkv"),
        "attention_out": ("layer.0.SelfAttention.o",),
        "cross_norm": ("layer.1.layer_norm",),
        "cross_query": ("layer.1.EncDecAttention.q",),
        "cross_kv": ("layer.1.EncDecAttention.k", "layer.1.EncDecAttention.v"),
        "cross_out": ("layer.1.EncDecAttention.o",),
        "mlp_norm": (f"{last}.layer_norm",),
        "mlp_in": tuple(f"{last}.DenseReluDense.{name}" for name in inputs),
        "mlp_out": (f"{last}.DenseReluDense.wo",),
        "final_norm": (f"{stack}.final_layer_norm",),
        "head": ("lm_head",),
    }
    return Naming(parts, layer=f"{stack}.block.{{}}.", prefixes=())
