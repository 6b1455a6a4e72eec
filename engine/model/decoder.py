"""The transformer, written once. A backend supplies the operations; a `ModelSpec` the shape.

A plain model takes none of the branches on `spec` here but those on `input_norms`.
"""

from collections.abc import Sequence

from glasschat.engine.model.feed_forward import feed_forward
from glasschat.engine.model.mixers import mix
from glasschat.engine.model.operations import Operations, scale
from glasschat.weights.spec import ModelSpec


def forward[T](ops: Operations[T], spec: ModelSpec, x: T) -> T:
    """From the tokens' embeddings, [token, width], to the logits of what follows them."""
    x = ops.tap(x, "embedding")
    layer_inputs = per_layer_inputs(ops, spec, x) if spec.layer_embedding_width else ()
    return finish(ops, spec, x, 0, layer_inputs)


def finish[T](
    ops: Operations[T], spec: ModelSpec, x: T, first: int, layer_inputs: Sequence[T] = ()
) -> T:
    """From the residual stream as it enters layer `first`."""
    for n in range(first, len(spec.layers)):
        x = block(ops, spec, n, x)
        if layer_inputs:
            x = ops.add(x, embed_again(ops, spec, n, x, layer_inputs[n]))
        if spec.scaled_layers:
            x = ops.multiply(x, ops.parameter(f"{n}.output_scale"))
        x = ops.tap(x, f"{n}.residual")
    return read_out(ops, spec, x)


def block[T](ops: Operations[T], spec: ModelSpec, n: int, x: T) -> T:
    """Each token gathers from the tokens before it, and is then worked on by itself."""
    normed = ops.tap(ops.norm(x, f"{n}.attention_norm"), f"{n}.normed") if spec.input_norms else x
    gathered = mix(ops, spec, n, normed)
    if spec.output_norms:
        gathered = ops.norm(ops.tap(gathered, f"{n}.projected"), f"{n}.attention_out_norm")
    gathered = ops.tap(scale(ops, gathered, spec.residual_scale), f"{n}.attention")
    attended = ops.tap(ops.add(x, gathered), f"{n}.attended")

    worked = feed_forward(ops, spec, n, x if spec.parallel_block else attended)
    if spec.output_norms:
        worked = ops.norm(worked, f"{n}.mlp_out_norm")
    worked = ops.tap(scale(ops, worked, spec.residual_scale), f"{n}.mlp")
    return ops.add(attended, worked)


def read_out[T](ops: Operations[T], spec: ModelSpec, x: T) -> T:
    x = ops.norm(ops.outputs(x), "final_norm")
    logits = ops.linear(scale(ops, x, spec.logit_scale), "head")  # [output, vocabulary]
    return ops.soft_cap(logits, spec.logit_cap) if spec.logit_cap else logits


def per_layer_inputs[T](ops: Operations[T], spec: ModelSpec, x: T) -> Sequence[T]:
    """A small vector for each layer: half looked up for the token, half made from its embedding."""
    projected = scale(ops, ops.linear(x, "layer_projection"), spec.width**-0.5)
    both = ops.add(ops.norm(projected, "layer_projection_norm"), ops.layer_embeddings())
    return ops.split(scale(ops, both, 2**-0.5), [spec.layer_embedding_width] * len(spec.layers))


def embed_again[T](ops: Operations[T], spec: ModelSpec, n: int, x: T, layer_input: T) -> T:
    """Remind the residual stream of its token, as far as a gate lets through."""
    gate = ops.activate(ops.linear(x, f"{n}.embedding_gate"), spec.activation)
    reminder = ops.linear(ops.multiply(gate, layer_input), f"{n}.embedding_out")
    return ops.tap(ops.norm(reminder, f"{n}.embedding_out_norm"), f"{n}.layer_embedding")
