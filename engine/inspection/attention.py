"""Attention between many tokens, and what each head tends to do."""

import random

import numpy as np

from glasschat.engine.api import Model
from glasschat.engine.backends.lookup import read_vector
from glasschat.engine.inspection.results import HeadProfile, why_no_attention_map
from glasschat.weights.common.errors import UsageError
from glasschat.weights.common.progress import Reporter, ignore_progress
from glasschat.weights.spec import ModelSpec
from glasschat.weights.tensors import Floats

PROBE_TOKENS = 24
MOST_SCORES = 1 << 24  # held at one time


def attention_weights(model: Model, layer: int, scores: Floats) -> Floats:
    """From scores, [..., head, position]. With sinks, a head's weights add up to less than one."""
    if model.checkpoint.spec.attention_layers[layer].sinks:
        return softmax(scores, read_vector(model.checkpoint, f"{layer}.sinks.weight")[:, None])
    return softmax(scores)


def softmax(scores: Floats, sinks: Floats | float = -np.inf) -> Floats:
    peak = np.maximum(scores.max(-1, keepdims=True), sinks)
    weights: Floats = np.exp(scores - peak)
    weights /= weights.sum(-1, keepdims=True) + np.exp(sinks - peak)
    return weights


def check_range(spec: ModelSpec, layer: int | None, head: int | None = None) -> None:
    for name, number, count in (("layer", layer, len(spec.layers)), ("head", head, spec.heads)):
        if number is not None and not 0 <= number < count:
            raise UsageError(f"There is no {name} {number}. Choose one from 0 to {count - 1}.")


def check_span(start: int, stop: int, length: int) -> None:
    if not 0 <= start < stop <= length:
        raise UsageError(f"There is no span {start}:{stop}. Choose one within 0:{length}.")


def layers_to_map(spec: ModelSpec, layer: int | None, head: int | None) -> list[int]:
    """That layer or, for None, all that have attention."""
    check_range(spec, layer, head)
    if reason := why_no_attention_map(spec, layer):
        raise UsageError(reason)
    return [n for n in spec.attention_layers if layer in (None, n)]


def with_earlier_summed(matrix: Floats, start: int) -> list[list[float]]:
    """Each row's weights from key `start` on, and then the sum of those before."""
    return [[*row[start:].tolist(), float(row[:start].sum())] for row in matrix]


def attention_matrix(
    model: Model,
    ids: list[int],
    layer: int | None,
    head: int | None,
    span: tuple[int, int] | None = None,
    report: Reporter = ignore_progress,
) -> Floats:
    """[query in the span, key up to the span's end]. None stands for the mean."""
    spec = model.checkpoint.spec
    start, stop = span or (0, len(ids))
    layers = layers_to_map(spec, layer, head)
    check_span(start, stop, len(ids))
    names = [f"{n}.scores" for n in layers]
    matrix = np.zeros((stop - start, stop), np.float32)
    row = 0
    at_once = max(1, MOST_SCORES // (len(names) * spec.heads * stop))
    for result in model.cache.passes(
        model.checked(ids[:stop]),
        start,
        report,
        frozenset(names),
        all_logits=False,
        tapped_at_once=at_once,
    ):
        for n, name in zip(layers, names, strict=True):
            weights = attention_weights(model, n, result[name])
            weights = weights if head is None else weights[:, head : head + 1]
            matrix[row : row + len(weights), : weights.shape[-1]] += weights.mean(1) / len(names)
        row += len(weights)
    return matrix


def profile_heads(model: Model) -> list[list[HeadProfile]]:
    """Measured on random tokens said twice, where only position and repetition can guide a head.

    A recurrent layer has no heads here.
    """
    length = min(PROBE_TOKENS, (model.info.context - 1) // 2)
    size = model.tokenizer.size
    first, *words = random.Random(0).sample(range(size // 50, size // 3), length + 1)
    ids = [*(model.tokenizer.opening[:1] or [first]), *words, *words]
    spec = model.checkpoint.spec
    layers = layers_to_map(spec, None, None)
    taps = frozenset(f"{n}.scores" for n in layers)
    (result,) = model.new_cache().passes(ids, 0, taps=taps, all_logits=False)
    second = np.arange(length + 2, len(ids))
    places = (second - 1, second * 0, second - length, second - length + 1)
    profiles: list[list[HeadProfile]] = [[] for _ in spec.layers]
    for n in layers:
        weights = attention_weights(model, n, result[f"{n}.scores"])
        shares = np.stack([weights[second, :, place].mean(0) for place in places], 1)
        profiles[n] = [HeadProfile(*head) for head in shares.tolist()]
    return profiles
