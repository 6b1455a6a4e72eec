"""Each layer's mixer, from a GGUF file's keys and from which tensors it has."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NoReturn

from glasschat.weights.architecture.blocks import (
    MAX_HEAD_WIDTH,
    MAX_KERNEL_SIZE,
    MAX_RECURRENT_HEADS,
)
from glasschat.weights.common.errors import CheckpointError
from glasschat.weights.formats.gguf_architectures import PATTERN, WINDOW
from glasschat.weights.formats.gguf_keys import ANOTHER_MODEL, ModelKeys
from glasschat.weights.formats.gguf_rotary import describe_rotary
from glasschat.weights.layers import Attention, DeltaNet, Mixer, ShortConvolution
from glasschat.weights.tensors import Tensor

KV_HEADS = "attention.head_count_kv"
SHARING = "attention.shared_kv_layers"


def describe_mixers(keys: ModelKeys, stored: Mapping[str, Tensor]) -> list[Mixer]:
    count = keys.layer_count
    first_sharing = count - (keys.optional_size(SHARING, most=count) or 0)
    kind = keys.architecture.recurrent
    mixers: list[Mixer] = []
    for n in range(count):
        if kind and _is_recurrent(keys, n):
            mixers.append(RECURRENT[kind](keys))
        elif n < first_sharing:
            mixers.append(_attention(keys, stored, n))
        else:
            mixers.append(_sharing(keys, _attention(keys, stored, n), mixers[:first_sharing]))
    return mixers


def _is_recurrent(keys: ModelKeys, n: int) -> bool:
    interval = keys.optional_size("full_attention_interval")
    listed = keys.of_layer("attention.recurrent_layers", n)
    if listed is not None:
        return bool(listed)
    if interval and not isinstance(keys.get(KV_HEADS), list):
        return (n + 1) % interval != 0
    return bool(keys.of_layer(KV_HEADS, n) == 0)


def _attention(keys: ModelKeys, stored: Mapping[str, Tensor], n: int) -> Attention:
    architecture = keys.architecture
    heads = keys.size_of_layer("attention.head_count", n)
    kv_heads = keys.size_of_layer(KV_HEADS, n, heads)
    if heads % kv_heads:
        raise keys.invalid(KV_HEADS, "a divisor of the number of heads")
    window = _window(keys, n)
    sliding = window is not None
    usual_width = keys.size("embedding_length") // heads
    width_key = keys.key_for("attention.key_length", sliding=sliding)
    head_width = keys.size(width_key, usual_width, most=MAX_HEAD_WIDTH)
    keys.require(keys.key_for("attention.value_length", sliding=sliding), head_width)
    scaled_by = usual_width if keys.layer_count == architecture.deepest else head_width
    attention = Attention(
        heads,
        kv_heads,
        head_width,
        scale=keys.optional_number("attention.scale") or scaled_by**-0.5,
        window=window,
        cap=keys.optional_number("attn_logit_softcapping"),
        qkv_bias="blk.0.attn_qkv.bias" in stored or "blk.0.attn_q.bias" in stored,
        out_bias="blk.0.attn_output.bias" in stored,
    )
    attention = replace(attention, **architecture.attention_traits)
    if attention.value_norm:
        has_values = f"blk.{n}.attn_v.weight" in stored or f"blk.{n}.attn_qkv.weight" in stored
        attention = replace(attention, values_from_keys=not has_values)
    if architecture.traits.get("learned_positions"):
        return attention
    rotary = describe_rotary(keys, stored, head_width, sliding=sliding)
    return replace(attention, rotary=rotary) if _rotates(keys, n) else attention


def _window(keys: ModelKeys, n: int) -> int | None:
    window = keys.optional_size(WINDOW)
    if PATTERN not in keys.architecture.keys:
        if window and window < keys.size("context_length"):
            raise keys.unsupported(WINDOW, ANOTHER_MODEL)
        return None
    if keys.get(PATTERN) is None:
        raise keys.invalid(PATTERN, "a list of the layers that slide")
    if isinstance(keys.get(PATTERN), list):
        return window if keys.of_layer(PATTERN, n) else None
    period = keys.optional_size(PATTERN)
    return None if period and (n + 1) % period == 0 else window


def _rotates(keys: ModelKeys, n: int) -> bool:
    period = keys.architecture.unrotated_every
    usual = not period or (n + 1) % period != 0
    switched_on = keys.get("rope.scaling.finetuned", True)  # Granite uses this key as a switch
    return bool(keys.of_layer("attention.rope_pattern", n, usual) and switched_on)


def _sharing(keys: ModelKeys, attention: Attention, earlier: list[Mixer]) -> Attention:
    """It reads the keys and values of the last layer like it that has its own."""
    for n, mixer in reversed(list(enumerate(earlier))):
        if isinstance(mixer, Attention) and mixer.window == attention.window:
            if mixer.kv_heads != attention.kv_heads:
                break
            return replace(attention, cache_of=n, values_from_keys=mixer.values_from_keys)
    raise keys.invalid(SHARING, "few enough to leave a layer of each kind with its own cache")


def _delta_net(keys: ModelKeys) -> DeltaNet:
    key_heads = keys.size("ssm.group_count")
    value_heads = keys.size("ssm.time_step_rank", most=MAX_RECURRENT_HEADS)
    value_width = keys.size("ssm.inner_size", most=value_heads * MAX_HEAD_WIDTH)
    if value_heads % key_heads:
        raise keys.invalid("ssm.time_step_rank", "a multiple of ssm.group_count")
    if value_width % value_heads:
        raise keys.invalid("ssm.inner_size", "a multiple of ssm.time_step_rank")
    return DeltaNet(
        key_heads,
        value_heads,
        key_head_width=keys.size("ssm.state_size", most=MAX_HEAD_WIDTH),
        value_head_width=value_width // value_heads,
        kernel_size=keys.size("ssm.conv_kernel", most=MAX_KERNEL_SIZE),
        tiled=bool(keys.get("ssm.v_head_reordered", True)),
    )


def _convolution(keys: ModelKeys) -> ShortConvolution:
    kernel_size = keys.size("shortconv.l_cache", most=MAX_KERNEL_SIZE)
    return ShortConvolution(keys.size("embedding_length"), kernel_size)


def _mamba(keys: ModelKeys) -> NoReturn:
    raise CheckpointError(
        f"{keys.path} has Mamba-2 layers, which are not supported. "
        "Use a model whose layers are all attention."
    )


RECURRENT: dict[str, Callable[[ModelKeys], Mixer]] = {
    "delta_net": _delta_net,
    "convolution": _convolution,
    "mamba": _mamba,
}
