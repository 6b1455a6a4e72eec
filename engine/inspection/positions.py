"""How a model is told where each token stands, and what is lost without that."""

import random

import numpy as np

from glasschat.engine.api import Model
from glasschat.engine.backends.base import Span
from glasschat.engine.backends.lookup import embed, embed_tokens
from glasschat.engine.inspection.arithmetic import as_vector
from glasschat.engine.inspection.attention import layers_to_map
from glasschat.engine.inspection.lone_layer import LoneLayer
from glasschat.engine.inspection.walk_results import Encoding, Reordering, WordOrder
from glasschat.weights.tensors import Floats

ENCODED_POSITIONS = 64
ENCODED_COLUMNS = 32
SHUFFLED_TOKENS = 8


def encoding(model: Model, layer: int, position: int) -> Encoding | None:
    spec = model.checkpoint.spec
    stop = min(max(position + 1, ENCODED_POSITIONS), model.info.context)
    positions = range(max(0, stop - ENCODED_POSITIONS), stop)
    if spec.learned_positions:
        table = model.checkpoint.tensors["positions.weight"].take(list(positions)).T
        varied = np.argsort(-table.std(1))[:ENCODED_COLUMNS].tolist()
        return Encoding("learned", positions, {n: as_vector(table[n]) for n in varied})
    mixer = spec.attention_layers.get(layer)
    if not (mixer and mixer.rotary):
        return None
    is_long = spec.is_long(position + 1)
    cos, sin = np.split(Span(positions, 0, long_context=is_long).cos_sin(mixer.rotary).T, 2)
    return Encoding("rotary", positions, dict(enumerate(map(as_vector, np.arctan2(sin, cos)))))


def _shuffled(ids: list[int]) -> list[int]:
    """Another order, if there is one, with the last token in its place."""
    earlier = ids[:-1]
    shuffler = random.Random(0)
    while earlier == ids[:-1] and len(set(earlier)) > 1:
        shuffler.shuffle(earlier)
    return [*earlier, ids[-1]]


def _reordering(written: Floats, shuffled: Floats) -> Reordering:
    longer = max(np.linalg.norm(written), np.linalg.norm(shuffled)) or 1
    change = float(np.linalg.norm(written - shuffled) / longer)
    return Reordering(as_vector(written), as_vector(shuffled), change)


def word_order(model: Model, ids: list[int]) -> WordOrder:
    """The last few tokens, as a text of their own, go straight to the first attention layer.

    Recurrent layers before it are passed over, since they know the order without being told.
    """
    checkpoint = model.checkpoint
    spec = checkpoint.spec
    layer = layers_to_map(spec, None, None)[0]
    # A sliding window that left a token out would tell the orders apart.
    count = min(SHUFFLED_TOKENS, spec.attention_layers[layer].window or SHUFFLED_TOKENS)
    orders = ids[-count:], _shuffled(ids[-count:])
    alone = LoneLayer(model, layer)

    def with_positions(order: list[int]) -> Floats:
        return alone.gather(embed(checkpoint, order, range(len(order))))

    def without_positions(order: list[int]) -> Floats:
        return alone.gather(embed_tokens(checkpoint, order), skipped="rotate")

    written, shuffled = (tuple(map(model.tokenizer.piece, order)) for order in orders)
    return WordOrder(
        layer,
        written,
        shuffled,
        _reordering(*map(with_positions, orders)),
        _reordering(*map(without_positions, orders)),
    )
