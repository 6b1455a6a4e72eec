"""One head's attention for one token, with the steps that the backends never keep."""

from collections.abc import Mapping

import numpy as np

from glasschat.engine.api import Model
from glasschat.engine.backends.lookup import read_vector
from glasschat.engine.cache import Cache
from glasschat.engine.inspection.attention import attention_weights
from glasschat.engine.inspection.walk_results import Arithmetic, PairScores, Vector
from glasschat.weights.common.progress import Reporter
from glasschat.weights.layers import Attention
from glasschat.weights.spec import ModelSpec
from glasschat.weights.tensors import Floats

NEARBY_TOKENS = 12
LISTED_VALUES = 32
KEY_SIDE = ("keys", "rotated_keys", "values")


def as_vector(row: Floats) -> Vector:
    return tuple(row.tolist())


class HeadTaps:
    """Finds one head's part of the taps. Its keys may be shared, or an earlier layer's."""

    def __init__(self, spec: ModelSpec, layer: int, head: int) -> None:
        self.layer = layer
        self.head = head
        self.mixer = mixer = spec.attention_layers[layer]
        self.key_head = head * mixer.kv_heads // mixer.heads
        self._key_layer = layer if mixer.cache_of is None else mixer.cache_of

    def name(self, kind: str) -> str:
        return f"{self._key_layer if kind in KEY_SIDE else self.layer}.{kind}"

    def read(self, tapped: Mapping[str, Floats], kind: str) -> Floats:
        """[..., heads × head width] → [..., head width]"""
        start = (self.key_head if kind in KEY_SIDE else self.head) * self.mixer.head_width
        return tapped[self.name(kind)][..., start : start + self.mixer.head_width]


def _capped(scores: Floats, mixer: Attention) -> Floats:
    return mixer.cap * np.tanh(scores / mixer.cap) if mixer.cap else scores


def _rescaled(scores: Floats, mixer: Attention, scale: float) -> Floats:
    """What the scores would be under another scale."""
    raw = scores
    if mixer.cap:
        nearly_one = np.nextafter(np.float32(1), np.float32(0))
        raw = mixer.cap * np.arctanh(np.clip(scores / mixer.cap, -nearly_one, nearly_one))
    return np.where(np.isfinite(scores), _capped(raw * (scale / mixer.scale), mixer), scores)


def _nearby(
    cache: Cache, ids: list[int], taps: HeadTaps, report: Reporter
) -> tuple[Floats, Floats, PairScores]:
    """The last few tokens' queries and keys, and the score of every pair of them."""
    first = max(0, len(ids) - NEARBY_TOKENS)
    kinds = ("rotated_queries", "rotated_keys") if taps.mixer.rotary else ("queries", "keys")
    names = frozenset(map(taps.name, (*kinds, "scores")))
    (tapped,) = cache.passes(ids, first, report, names, all_logits=False)
    queries, keys = (taps.read(tapped, kind) for kind in kinds)
    scores = _capped(queries @ keys.T * taps.mixer.scale, taps.mixer)
    visible = np.isfinite(tapped[taps.name("scores")][:, taps.head, first:])
    pairs = PairScores(
        range(first, len(ids)), tuple(map(as_vector, scores)), tuple(map(tuple, visible.tolist()))
    )
    return queries, keys, pairs


def _most_telling(positions: range, weights: Floats) -> int:
    """The strongest, but if possible not the token itself, nor the first, where heads idle."""
    last = positions[-1]
    return max(positions, key=lambda n: (weights[n] > 0, n != last, n != 0, weights[n]))


def _sink(model: Model, taps: HeadTaps) -> float | None:
    if not taps.mixer.sinks:
        return None
    return float(read_vector(model.checkpoint, f"{taps.layer}.sinks.weight")[taps.head])


def work_out(
    model: Model, ids: list[int], taps: HeadTaps, scores: Floats, report: Reporter
) -> Arithmetic:
    """`scores` are the engine's for the last token: [head, position]."""
    mixer = taps.mixer

    def weights_at(scale: float) -> Floats:
        rescaled = scores if scale == mixer.scale else _rescaled(scores, mixer, scale)
        weights: Floats = attention_weights(model, taps.layer, rescaled)[taps.head]
        return weights

    model.cache.read(ids, report)  # it may have been used for another text meanwhile
    cache = model.cache.fork()  # going back would move a hybrid's snapshots
    queries, keys, pairs = _nearby(cache, ids, taps, report)
    weights = weights_at(mixer.scale)
    source = _most_telling(pairs.positions, weights)
    column = pairs.positions.index(source)

    values = model.backend.cached_values(cache.state.key_values, taps.layer, len(ids))
    weighted = weights[:, None] * values[taps.key_head]
    strongest = np.argsort(-weights, kind="stable")[:LISTED_VALUES].tolist()
    scales = 1.0, mixer.head_width**-0.5, mixer.scale
    return Arithmetic(
        source,
        as_vector(queries[-1]),
        as_vector(keys[column]),
        as_vector(queries[-1] * keys[column]),
        pairs.scores[-1][column],
        pairs,
        {scale: as_vector(weights_at(scale)) for scale in scales},
        _sink(model, taps),
        {position: as_vector(weighted[position]) for position in strongest},
        as_vector(weighted.sum(0)),
    )
