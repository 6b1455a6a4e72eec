"""The ways in which each token is worked on by itself."""

import math

from glasschat.engine.model.operations import Operations, scale
from glasschat.weights.layers import Dense, Experts
from glasschat.weights.spec import ModelSpec


def feed_forward[T](ops: Operations[T], spec: ModelSpec, n: int, x: T) -> T:
    layer = spec.layers[n]
    normed = ops.norm(x, f"{n}.mlp_norm") if spec.input_norms else x
    if layer.experts is None:
        assert layer.dense is not None
        return dense(ops, spec, layer.dense, n, normed)
    if layer.dense is None:
        return experts(ops, spec, layer.experts, n, normed, normed)

    # Every token goes through the dense block, beside the experts that it chooses.
    shared = dense(ops, spec, layer.dense, n, normed)
    if layer.experts.shared_gate:
        gate = ops.activate(ops.linear(normed, f"{n}.shared_gate"), "sigmoid")  # [token, 1]
        shared = ops.multiply(shared, gate)
    if not layer.experts.own_norms:
        return ops.add(shared, experts(ops, spec, layer.experts, n, normed, normed))
    for_router = scale(ops, ops.norm(x, f"{n}.router_norm"), spec.width**-0.5)
    routed = experts(ops, spec, layer.experts, n, ops.norm(x, f"{n}.experts_norm"), for_router)
    shared = ops.norm(shared, f"{n}.dense_out_norm")
    return ops.add(shared, ops.norm(routed, f"{n}.experts_out_norm"))


def dense[T](ops: Operations[T], spec: ModelSpec, block: Dense, n: int, x: T) -> T:
    x = ops.linear(x, f"{n}.mlp_in")
    if block.gated:
        gate, up = ops.split(x, [block.width] * 2)
        x = ops.multiply(ops.activate(gate, spec.activation), up)  # [token, neuron]
    else:
        x = ops.activate(x, spec.activation)
    return ops.linear(ops.tap(x, f"{n}.neurons"), f"{n}.mlp_out")


def experts[T](
    ops: Operations[T], spec: ModelSpec, block: Experts, n: int, x: T, for_router: T
) -> T:
    """A router picks a few small feed-forwards for each token, and blends their results."""
    scores = ops.tap(ops.linear(for_router, f"{n}.router"), f"{n}.router")  # [token, expert]
    chosen, shares = ops.route(scores, block)  # [token, choice]
    chosen = ops.tap(chosen, f"{n}.experts")
    shares = ops.tap(shares, f"{n}.shares")
    if block.scaled:
        shares = ops.multiply(shares, ops.take(ops.parameter(f"{n}.expert_scales"), chosen))

    gate, up = ops.split(ops.expert_linear(x, chosen, f"{n}.experts_in"), [block.width] * 2)
    if block.limit:
        gate = ops.clamp(gate, -math.inf, block.limit)
        up = ops.add(ops.clamp(up, -block.limit, block.limit), ops.constant(1))
    neurons = ops.multiply(ops.activate(gate, spec.activation), up)  # [token, choice, neuron]
    return ops.weighted_sum(ops.expert_linear(neurons, chosen, f"{n}.experts_out"), shares)
