"""The mixers that carry a state from token to token, for the rows of one sequence."""

from itertools import pairwise

import torch
from torch import Tensor

from glasschat.engine.backends.base import Span
from glasschat.weights.layers import DeltaNet

CHUNK = 128  # tokens that the delta rule takes at once


def convolve(x: Tensor, weights: Tensor, span: Span, place: slice) -> Tensor:
    """`weights` is [step, channel], the oldest step first."""
    remembered = len(weights) - 1
    history = _initial(span, place, x).view(remembered, x.shape[-1])
    inputs = torch.cat([history, x.float()])
    for length, snapshot in span.written_states().items():
        snapshot.memory[place] = inputs[length : length + remembered].flatten()
    return (inputs.unfold(0, len(weights), 1) * weights.T).sum(-1)


def delta_rule(mixer: DeltaNet, inputs: list[Tensor], span: Span, place: slice) -> Tensor:
    """`inputs` are the queries, keys, values, decay and strength."""
    queries, keys, values, decay, strength = (x.float() for x in inputs)
    heads = torch.arange(mixer.value_heads, device=values.device)
    group = mixer.value_heads // mixer.key_heads
    key_heads = heads % mixer.key_heads if mixer.tiled else heads // group
    queries, keys = (x.unflatten(-1, (mixer.key_heads, -1))[:, key_heads] for x in (queries, keys))
    by_token = [
        x.reshape(span.tokens, mixer.value_heads, -1)
        for x in (queries, keys, values, decay, strength)
    ]
    state = _initial(span, place, values).view(mixer.value_heads, mixer.key_head_width, -1)
    snapshots = span.written_states()
    results = []
    for start, stop in pairwise(sorted({*range(0, span.tokens, CHUNK), *snapshots, span.tokens})):
        advance = _delta_token if stop - start == 1 else _delta_chunk
        recalled, state = advance(state, *(x[start:stop].transpose(0, 1) for x in by_token))
        results.append(recalled.transpose(0, 1).flatten(1))
        if stop in snapshots:
            snapshots[stop].memory[place] = state.flatten()
    return torch.cat(results)


def _delta_token(
    state: Tensor, query: Tensor, key: Tensor, value: Tensor, decay: Tensor, strength: Tensor
) -> tuple[Tensor, Tensor]:
    """What is recalled, and the next state. That is [head, key, value], the rest [head, 1, any]."""
    state = state * decay
    correction = (value - key @ state) * strength
    state = state.addcmul(key.mT, correction)
    return query @ state, state


def _delta_chunk(
    state: Tensor, queries: Tensor, keys: Tensor, values: Tensor, decay: Tensor, strength: Tensor
) -> tuple[Tensor, Tensor]:
    """As `_delta_token`, for many. Each correction depends on those before: a triangular system."""
    order = torch.arange(keys.shape[1], device=keys.device)
    left_of_state = decay.cumprod(1)  # [head, token, 1]
    # [head, token, earlier token]: how much is left of that one's correction.
    left = decay.where(order[:, None] > order, 1).cumprod(1).tril()
    corrections = torch.linalg.solve_triangular(
        keys @ keys.mT * left * strength,
        (values - keys @ state * left_of_state) * strength,
        upper=False,
        unitriangular=True,
    )
    recalled = queries @ state * left_of_state + (queries @ keys.mT * left) @ corrections
    return recalled, state * left_of_state[:, -1:] + (keys.mT * left[:, -1:]) @ corrections


def _initial(span: Span, place: slice, like: Tensor) -> Tensor:
    if not span.recurrent_states:
        return torch.zeros(place.stop - place.start, device=like.device)
    memory: Tensor = span.recurrent_states[0].memory
    return memory[place]
