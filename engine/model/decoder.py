"""The transformer, written once. A backend supplies the operations; a `ModelSpec` the shape.

Every value has a row for each token. `tap` gives a value a name, by which it can be looked at.
"""

from collections.abc import Sequence
from typing import Protocol, TypeVar

from glasschat.weights.spec import ModelSpec, Rotary

T = TypeVar("T")


class Operations(Protocol[T]):
    def norm(self, x: T, name: str) -> T:
        """Scale each stretch as long as the weights to unit size, then by the weights."""

    def linear(self, x: T, name: str) -> T:
        """Multiply by a weight matrix, and add its bias if it has one."""

    def split(self, x: T, widths: Sequence[int]) -> Sequence[T]: ...

    def rotate(self, x: T, rotary: Rotary) -> T:
        """Turn pairs of each head's values by angles that grow with the token's position."""

    def attend(self, queries: T, keys: T, values: T, layer: int) -> T:
        """Cache the keys and values; give each query a weighted mean of the values so far."""

    def activate(self, x: T) -> T: ...

    def soft_cap(self, x: T, cap: float) -> T: ...

    def add(self, a: T, b: T) -> T: ...

    def multiply(self, a: T, b: T) -> T: ...

    def outputs(self, x: T) -> T:
        """Keep only the last rows, those whose predictions are wanted."""

    def tap(self, x: T, name: str) -> T: ...


def forward[T](ops: Operations[T], spec: ModelSpec, x: T) -> T:
    """From the tokens' embeddings to the logits of what follows them."""
    for layer in range(len(spec.layers)):
        x = ops.tap(block(ops, spec, layer, x), f"{layer}.residual")
    return read_out(ops, spec, x)


def block[T](ops: Operations[T], spec: ModelSpec, n: int, x: T) -> T:
    attended = ops.tap(ops.add(x, attention(ops, spec, n, x)), f"{n}.attended")
    return ops.add(attended, feed_forward(ops, spec, n, x if spec.parallel_block else attended))


def attention[T](ops: Operations[T], spec: ModelSpec, n: int, x: T) -> T:
    """Each token gathers from the tokens before it."""
    x = ops.tap(ops.norm(x, f"{n}.attention_norm"), f"{n}.normed")
    widths = spec.query_width, spec.kv_width, spec.kv_width
    queries, keys, values = ops.split(ops.linear(x, f"{n}.qkv"), widths)
    if spec.query_key_norm:
        queries, keys = ops.norm(queries, f"{n}.query_norm"), ops.norm(keys, f"{n}.key_norm")
    queries, keys = ops.tap(queries, f"{n}.queries"), ops.tap(keys, f"{n}.keys")
    if rotary := spec.layers[n].rotary:
        queries = ops.tap(ops.rotate(queries, rotary), f"{n}.rotated_queries")
        keys = ops.rotate(keys, rotary)
    mixed = ops.tap(ops.attend(queries, keys, ops.tap(values, f"{n}.values"), n), f"{n}.mixed")
    x = ops.linear(mixed, f"{n}.attention_out")
    if spec.output_norms:
        x = ops.norm(ops.tap(x, f"{n}.projected"), f"{n}.attention_out_norm")
    return ops.tap(x, f"{n}.attention")


def feed_forward[T](ops: Operations[T], spec: ModelSpec, n: int, x: T) -> T:
    """Each token is worked on by itself."""
    x = ops.linear(ops.norm(x, f"{n}.mlp_norm"), f"{n}.mlp_in")
    if spec.gated:
        gate, up = ops.split(x, (spec.mlp_width, spec.mlp_width))
        x = ops.multiply(ops.activate(gate), up)
    else:
        x = ops.activate(x)
    x = ops.linear(ops.tap(x, f"{n}.neurons"), f"{n}.mlp_out")
    if spec.output_norms:
        x = ops.norm(x, f"{n}.mlp_out_norm")
    return ops.tap(x, f"{n}.mlp")


def read_out[T](ops: Operations[T], spec: ModelSpec, x: T) -> T:
    logits = ops.linear(ops.norm(ops.outputs(x), "final_norm"), "head")
    return ops.soft_cap(logits, spec.logit_cap) if spec.logit_cap else logits
