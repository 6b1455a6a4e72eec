"""Two next-token distributions side by side: two prompts, or a model with a part switched off."""

from collections.abc import Collection

import numpy as np

from glasschat.engine.api import Model
from glasschat.engine.editing import site_of
from glasschat.engine.inspection.results import Mover, Shift
from glasschat.engine.parts import Part
from glasschat.engine.sampling.pool import Indices, Pool, largest
from glasschat.engine.sampling.sampler import whole_pool
from glasschat.weights.common.errors import UsageError
from glasschat.weights.common.progress import Reporter, ignore_progress
from glasschat.weights.tensors import Floats

LISTED = 10
ROUNDING = 1e-5  # a probability that changes by less has not moved


def divergence(first: Pool, second: Pool) -> float:
    """KL(first ‖ second), in nats."""
    return max(0.0, float((first.probabilities * (first.logprobs() - second.logprobs())).sum()))


def shift(model: Model, before: Floats, after: Floats) -> Shift:
    old, new = (whole_pool(logits, model.tokenizer) for logits in (before, after))
    p = old.probabilities
    q = new.probabilities

    def movers(tokens: Indices) -> tuple[Mover, ...]:
        piece = model.tokenizer.piece
        return tuple(Mover(t, piece(t), float(p[t]), float(q[t])) for t in tokens.tolist())

    moved = largest(change := abs(p - q), LISTED)
    leaders = largest(np.maximum(p, q), LISTED)
    return Shift(divergence(old, new), movers(leaders), movers(moved[change[moved] > ROUNDING]))


def logits_without(
    model: Model, ids: list[int], parts: Collection[Part], hidden: Collection[int], report: Reporter
) -> Floats:
    """Any change has `ids` read again, on a cache of its own."""
    edits = [site_of(part, model.checkpoint.spec).scaled(0) for part in parts]
    for position in hidden:
        if not 0 <= position < len(ids) - 1:
            advice = f"Choose one from 0 to {len(ids) - 2}." if ids[1:] else "Give a longer text."
            raise UsageError(f"Position {position} is not an earlier token. {advice}")
    cache = model.new_cache(edits, hidden) if edits or hidden else model.cache
    return cache.logits(model.checked(ids), report)


def what_if(
    model: Model,
    ids: list[int],
    parts: Collection[Part] = (),
    hidden: Collection[int] = (),
    report: Reporter = ignore_progress,
) -> Shift:
    after = logits_without(model, ids, parts, hidden, report)
    return shift(model, model.cache.logits(ids, report), after)
