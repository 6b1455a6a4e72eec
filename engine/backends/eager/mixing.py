"""The operations in which tokens meet, each for the rows of one sequence."""

import torch
from torch import Tensor
from torch.nn import functional

from glasschat.engine.backends.base import Span
from glasschat.weights.layers import Attention, DeltaNet


def by_head(x: Tensor, head_width: int) -> Tensor:
    """[token, heads × head width] → [head, token, head width]"""
    return torch.unflatten(x, -1, (-1, head_width)).transpose(-2, -3)


def visible_positions(span: Span, window: int | None) -> Tensor:
    """[query, key]. The queries are the last of the keys: the mask is aligned bottom right."""
    back = torch.arange(span.position, span.end)[:, None] - torch.arange(span.end)
    visible = (back >= 0) & (back < (window or span.end))
    for position in span.edits.hidden:
        if position < span.end:
            visible[:, position] = back[:, position] == 0
    return visible


def attention_scores(mixer: Attention, queries: Tensor, keys: Tensor, visible: Tensor) -> Tensor:
    """[head, query, key]"""
    keys = keys.repeat_interleave(mixer.heads // mixer.kv_heads, -3)
    scores = (queries @ keys.mT).float() * mixer.scale
    if mixer.cap:
        scores = mixer.cap * torch.tanh(scores / mixer.cap)
    return scores.masked_fill(~visible, -torch.inf)


def weigh_values(mixer: Attention, scores: Tensor, values: Tensor, sinks: Tensor | None) -> Tensor:
    weights = scores.softmax(-1)
    if sinks is not None:
        # The share that is left once the sink has taken its own.
        weights = weights * (scores.logsumexp(-1, keepdim=True) - sinks[:, None, None]).sigmoid()
    return weights.to(values.dtype) @ values.repeat_interleave(mixer.heads // mixer.kv_heads, -3)


def fused_attention(
    mixer: Attention, queries: Tensor, keys: Tensor, values: Tensor, visible: Tensor
) -> Tensor:
    """The same arithmetic, without ever holding all the scores."""
    q, k, v = (x.reshape(-1, *x.shape[-3:]) for x in (queries, keys, values))
    mixed = functional.scaled_dot_product_attention(
        q, k, v, attn_mask=visible, scale=mixer.scale, enable_gqa=True
    )
    return mixed.reshape(queries.shape)


def convolve(x: Tensor, weights: Tensor, span: Span, place: slice) -> Tensor:
    """`weights` is [step, channel], the oldest step first."""
    remembered = len(weights) - 1
    history = _initial(span, place, x).view(remembered, x.shape[-1])
    inputs = torch.cat([history, x.float()])
    for token in range(span.tokens):
        _keep(span, token, place, inputs[token + 1 : token + 1 + remembered])
    return (inputs.unfold(0, len(weights), 1) * weights.T).sum(-1)


def delta_rule(mixer: DeltaNet, inputs: list[Tensor], span: Span, place: slice) -> Tensor:
    """`inputs` are the queries, keys, values, decay and strength."""
    queries, keys, values, decay, strength = (x.float() for x in inputs)
    heads = torch.arange(mixer.value_heads, device=values.device)
    group = mixer.value_heads // mixer.key_heads
    key_heads = heads % mixer.key_heads if mixer.tiled else heads // group
    # [token, head, 1, head width]
    queries = queries.unflatten(-1, (mixer.key_heads, 1, -1))[:, key_heads]
    keys = keys.unflatten(-1, (mixer.key_heads, 1, -1))[:, key_heads]
    values = values.unflatten(-1, (mixer.value_heads, 1, -1))
    state = _initial(span, place, values).view(mixer.value_heads, mixer.key_head_width, -1)
    results = []
    for token in range(span.tokens):
        state = state * decay[token, :, None, None]
        correction = (values[token] - keys[token] @ state) * strength[token, :, None, None]
        state = state.addcmul(keys[token].mT, correction)
        results.append((queries[token] @ state).flatten())
        _keep(span, token, place, state)
    return torch.stack(results)


def _initial(span: Span, place: slice, like: Tensor) -> Tensor:
    if not span.recurrent_states:
        return torch.zeros(place.stop - place.start, device=like.device)
    memory: Tensor = span.recurrent_states[0].memory
    return memory[place]


def _keep(span: Span, token: int, place: slice, value: Tensor) -> None:
    """Only the last token that writes to a state matters."""
    states = span.recurrent_states[token + 1 : token + 3]  # its own, and the next token's
    if states and states[0] not in states[1:]:
        states[0].memory[place] = value.flatten()
