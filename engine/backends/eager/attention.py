"""Attention, for the rows of one sequence."""

import torch
from torch import Tensor
from torch.nn import functional

from glasschat.engine.backends.base import Span
from glasschat.weights.layers import Attention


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


def _grouped_product(by_query_head: Tensor, by_key_head: Tensor) -> Tensor:
    """The heads that share a key head become rows of one product, so nothing is copied."""
    *batch, heads, queries, width = by_query_head.shape
    product = by_query_head.reshape(*batch, by_key_head.shape[-3], -1, width) @ by_key_head
    return product.reshape(*batch, heads, queries, -1)


def attention_scores(mixer: Attention, queries: Tensor, keys: Tensor, visible: Tensor) -> Tensor:
    """[head, query, key]"""
    # Scores can be large and close together, which bfloat16 would blur.
    scores = _grouped_product(queries.float(), keys.float().mT) * mixer.scale
    if mixer.cap:
        scores = mixer.cap * torch.tanh(scores / mixer.cap)
    return scores.where(visible, -torch.inf)


def weigh_values(scores: Tensor, values: Tensor, sinks: Tensor | None) -> Tensor:
    weights = scores.softmax(-1)
    if sinks is not None:
        # The share that is left once the sink has taken its own.
        weights = weights * (scores.logsumexp(-1, keepdim=True) - sinks[:, None, None]).sigmoid()
    return _grouped_product(weights.to(values.dtype), values)


def fused_attention(
    mixer: Attention, queries: Tensor, keys: Tensor, values: Tensor, visible: Tensor
) -> Tensor:
    """The same arithmetic, without ever holding all the scores."""
    q, k, v = (x.reshape(-1, *x.shape[-3:]) for x in (queries, keys, values))
    mixed = functional.scaled_dot_product_attention(
        q, k, v, attn_mask=visible, scale=mixer.scale, enable_gqa=True
    )
    return mixed.reshape(queries.shape)
