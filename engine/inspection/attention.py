"""Attention between many tokens, and what each head tends to do."""

import random

import numpy as np

from glasschat.engine.api import Model
from glasschat.engine.inspection.results import HeadProfile
from glasschat.weights.common.errors import UsageError
from glasschat.weights.common.progress import Reporter, ignore_progress
from glasschat.weights.spec import ModelSpec
from glasschat.weights.tensors import Floats

PROBE_TOKENS = 24
MOST_SCORES = 1 << 24  # held at one time


def softmax(scores: Floats) -> Floats:
    weights: Floats = np.exp(scores - scores.max(-1, keepdims=True))
    weights /= weights.sum(-1, keepdims=True)
    return weights


def check_range(spec: ModelSpec, layer: int | None, head: int | None = None) -> None:
    for name, number, count in (("layer", layer, len(spec.layers)), ("head", head, spec.heads)):
        if number is not None and not 0 <= number < count:
            raise UsageError(f"There is no {name} {number}. Choose one from 0 to {count - 1}.")


def attention_matrix(
    model: Model,
    ids: list[int],
    layer: int | None,
    head: int | None,
    span: tuple[int, int] | None = None,
    report: Reporter = ignore_progress,
) -> Floats:
    """[query in the span, key up to the span's end]. None stands for the mean."""
    spec, (start, stop) = model.checkpoint.spec, span or (0, len(ids))
    check_range(spec, layer, head)
    if not 0 <= start < stop <= len(ids):
        raise UsageError(f"There is no span {start}:{stop}. Choose one within 0:{len(ids)}.")
    names = [f"{n}.scores" for n in range(len(spec.layers)) if layer in (None, n)]
    matrix, row = np.zeros((stop - start, stop), np.float32), 0
    at_once = max(1, MOST_SCORES // (len(names) * spec.heads * stop))
    for result in model.cache.passes(
        model.checked(ids[:stop]),
        start,
        report,
        frozenset(names),
        all_logits=False,
        tapped_at_once=at_once,
    ):
        for name in names:
            weights = softmax(result[name] if head is None else result[name][:, head : head + 1])
            matrix[row : row + len(weights), : weights.shape[-1]] += weights.mean(1) / len(names)
        row += len(weights)
    return matrix


def profile_heads(model: Model) -> list[list[HeadProfile]]:
    """Measured on random tokens said twice, where only position and repetition can guide a head."""
    length = min(PROBE_TOKENS, (model.info.context - 1) // 2)
    size = model.tokenizer.size
    first, *words = random.Random(0).sample(range(size // 50, size // 3), length + 1)
    ids = [*(model.tokenizer.opening[:1] or [first]), *words, *words]
    names = [f"{n}.scores" for n in range(len(model.checkpoint.spec.layers))]
    (result,) = model.new_cache().passes(ids, 0, taps=frozenset(names), all_logits=False)
    second = np.arange(length + 2, len(ids))
    places = (second - 1, second * 0, second - length, second - length + 1)
    profiles = []
    for name in names:
        weights = softmax(result[name])
        shares = np.stack([weights[second, :, place].mean(0) for place in places], 1)
        profiles.append([HeadProfile(*head) for head in shares.tolist()])
    return profiles
