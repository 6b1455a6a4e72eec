"""The blocks of a layer, each read from a config."""

from dataclasses import replace
from typing import Any

from glasschat.weights.architecture.config import Config
from glasschat.weights.layers import Attention, DeltaNet, Experts, ShortConvolution

MAX_LAYERS = 1024
MAX_HEAD_WIDTH = 1024
MAX_EXPERTS = 1024
MAX_RECURRENT_HEADS = 256
MAX_KERNEL_SIZE = 16


def layer_count(config: Config) -> int:
    return config.size("num_hidden_layers", most=MAX_LAYERS)


def rotates(config: Config, layer: int) -> bool:
    if config.get("no_rope_layers"):
        return bool(config.items("no_rope_layers", layer + 1)[layer])
    skipping = config.get("no_rope_layer_interval")
    return not skipping or (layer + 1) % config.size("no_rope_layer_interval") != 0


def read_attention(config: Config) -> Attention:
    """Without its window and its rotary positions."""
    heads = config.size("num_attention_heads")
    kv_heads = config.size("num_key_value_heads", heads)
    if heads % kv_heads:
        raise config.invalid("num_key_value_heads", "a divisor of num_attention_heads")
    head_width = config.size("head_dim", config.size("hidden_size") // heads, most=MAX_HEAD_WIDTH)
    usual_scale = config.number("query_pre_attn_scalar", head_width) ** -0.5
    return Attention(
        heads,
        kv_heads,
        head_width,
        scale=config.number("attention_multiplier", usual_scale),
        cap=config.optional_number("attn_logit_softcapping"),
        qkv_bias=bool(config.get("attention_bias")),
        out_bias=bool(config.get("attention_bias")),
    )


def read_delta_net(config: Config) -> DeltaNet:
    config.require("hidden_act", "silu")  # it follows the convolution too
    mixer = DeltaNet(
        key_heads=config.size("linear_num_key_heads", 16, most=MAX_RECURRENT_HEADS),
        value_heads=config.size("linear_num_value_heads", 32, most=MAX_RECURRENT_HEADS),
        key_head_width=config.size("linear_key_head_dim", 128, most=MAX_HEAD_WIDTH),
        value_head_width=config.size("linear_value_head_dim", 128, most=MAX_HEAD_WIDTH),
        kernel_size=config.size("linear_conv_kernel_dim", 4, most=MAX_KERNEL_SIZE),
    )
    if mixer.value_heads % mixer.key_heads:
        raise config.invalid("linear_num_key_heads", "a divisor of linear_num_value_heads")
    return mixer


def read_short_convolution(config: Config) -> ShortConvolution:
    kernel_size = config.size("conv_L_cache", 3, most=MAX_KERNEL_SIZE)
    return ShortConvolution(config.size("hidden_size"), kernel_size, bool(config.get("conv_bias")))


def read_experts(
    config: Config, width_key: str, chosen_key: str = "num_experts_per_tok", **traits: Any
) -> Experts:
    # transformers takes either name, and saves some families under the other.
    count_key = "num_experts" if config.get("num_experts") else "num_local_experts"
    count = config.size(count_key, most=MAX_EXPERTS)
    experts = Experts(count, config.size(chosen_key, most=count), config.size(width_key))
    return replace(experts, **traits)
