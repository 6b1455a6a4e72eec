"""The ways in which a token gathers from the tokens before it."""

from dataclasses import replace

from glasschat.engine.model.operations import Operations, scale
from glasschat.weights.layers import Attention, DeltaNet, ShortConvolution
from glasschat.weights.spec import ModelSpec

LENGTH_EPSILON = 1e-6


def mix[T](ops: Operations[T], spec: ModelSpec, n: int, x: T) -> T:
    match mixer := spec.layers[n].mixer:
        case Attention():
            return attention(ops, mixer, n, x, spec.norm_epsilon)
        case DeltaNet():
            return delta_net(ops, mixer, n, x)
        case ShortConvolution():
            return short_convolution(ops, mixer, n, x)


def attention[T](ops: Operations[T], mixer: Attention, n: int, x: T, epsilon: float) -> T:
    """Look back at every token, by matching a query against their keys."""
    widths = mixer.projections
    parts = ops.split(ops.linear(x, f"{n}.qkv"), list(widths.values()))
    projected = dict(zip(widths, parts, strict=True))

    queries = projected["queries"]  # [token, heads × head width]
    if mixer.query_key_norm:
        queries = ops.norm(queries, f"{n}.query_norm")
    queries = ops.tap(queries, f"{n}.queries")
    if mixer.rotary:
        queries = ops.rotate(queries, mixer.rotary, mixer.head_width)
        queries = ops.tap(queries, f"{n}.rotated_queries")

    if mixer.cache_of is None:
        keys = projected["keys"]  # [token, key heads × head width]
        values = keys if mixer.values_from_keys else projected["values"]
        if mixer.query_key_norm:
            keys = ops.norm(keys, f"{n}.key_norm")
        keys = ops.tap(keys, f"{n}.keys")
        if mixer.rotary:
            keys = ops.rotate(keys, replace(mixer.rotary, growth=0.0), mixer.head_width)
            keys = ops.tap(keys, f"{n}.rotated_keys")
        if mixer.value_norm:
            values = ops.normalise(values, mixer.head_width, epsilon)
        ops.remember(keys, ops.tap(values, f"{n}.values"), n)

    mixed = ops.attend(queries, n)
    if mixer.gated:
        gate = ops.tap(ops.activate(projected["gate"], "sigmoid"), f"{n}.gate")
        mixed = ops.multiply(mixed, gate)
    return ops.linear(ops.tap(mixed, f"{n}.mixed"), f"{n}.attention_out")


def delta_net[T](ops: Operations[T], mixer: DeltaNet, n: int, x: T) -> T:
    """Keep a summary of fixed size, which fades, and is corrected by each key and value."""
    signal, gate = ops.split(ops.linear(x, f"{n}.delta_in"), [mixer.channels, mixer.value_width])
    strength, step = ops.split(ops.linear(x, f"{n}.delta_rates"), [mixer.value_heads] * 2)

    signal = ops.activate(ops.convolve(signal, n), "silu")
    queries, keys, values = ops.split(signal, [mixer.key_width, mixer.key_width, mixer.value_width])
    queries = unit_length(ops, queries, mixer.key_head_width)
    queries = scale(ops, queries, mixer.key_head_width**-0.5)
    keys = unit_length(ops, keys, mixer.key_head_width)

    strength = ops.activate(strength, "sigmoid")  # [token, head], from 0 to 1
    step = ops.activate(ops.add(step, ops.parameter(f"{n}.step_offset")), "softplus")
    decay = ops.activate(ops.multiply(step, ops.parameter(f"{n}.decay_rate")), "exp")
    recalled = ops.delta_rule(queries, keys, values, decay, strength, n)

    mixed = ops.multiply(ops.norm(recalled, f"{n}.delta_norm"), ops.activate(gate, "silu"))
    return ops.linear(ops.tap(mixed, f"{n}.mixed"), f"{n}.delta_out")


def unit_length[T](ops: Operations[T], x: T, span: int) -> T:
    return scale(ops, ops.normalise(x, span, LENGTH_EPSILON / span), span**-0.5)


def short_convolution[T](ops: Operations[T], mixer: ShortConvolution, n: int, x: T) -> T:
    """Blend the last few tokens, between two gates."""
    before, after, signal = ops.split(ops.linear(x, f"{n}.convolution_in"), [mixer.channels] * 3)
    mixed = ops.multiply(ops.convolve(ops.multiply(signal, before), n), after)
    return ops.linear(ops.tap(mixed, f"{n}.mixed"), f"{n}.convolution_out")
