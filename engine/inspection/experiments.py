"""Two next-token distributions side by side: two prompts, or a model with a part switched off."""

from collections.abc import Collection

import numpy as np

from glasschat.engine.api import Model
from glasschat.engine.inspection.attention import check_range, layers_to_map
from glasschat.engine.inspection.results import Mover, Shift
from glasschat.engine.model.taps import Edit
from glasschat.engine.sampling.pool import Indices, largest
from glasschat.engine.sampling.sampler import whole_pool
from glasschat.weights.common.errors import UsageError
from glasschat.weights.common.progress import Reporter, ignore_progress
from glasschat.weights.tensors import Floats

LISTED = 10
ROUNDING = 1e-5  # a probability that changes by less has not moved


def shift(model: Model, before: Floats, after: Floats) -> Shift:
    old, new = (whole_pool(logits, model.tokenizer) for logits in (before, after))
    p, q = old.probabilities, new.probabilities

    def movers(tokens: Indices) -> tuple[Mover, ...]:
        return tuple(
            Mover(model.tokenizer.piece(t), float(p[t]), float(q[t])) for t in tokens.tolist()
        )

    divergence = max(0.0, float((p * (old.logprobs() - new.logprobs())).sum()))
    moved = largest(change := abs(p - q), LISTED)
    leaders = largest(np.maximum(p, q), LISTED)
    return Shift(divergence, movers(leaders), movers(moved[change[moved] > ROUNDING]))


def what_if(
    model: Model,
    ids: list[int],
    heads: Collection[tuple[int, int]] = (),
    layers: Collection[int] = (),
    hidden: Collection[int] = (),
    report: Reporter = ignore_progress,
) -> Shift:
    """Read `ids` again, on a cache of its own, without some (layer, head)s, layers or positions."""
    spec = model.checkpoint.spec
    edits = []
    for layer, head in heads:
        layers_to_map(spec, layer, head)
        mixer = spec.attention_layers[layer]
        others = np.arange(mixer.query_width) // mixer.head_width != head
        edits.append(Edit(f"{layer}.mixed", scale=others))
    for layer in layers:
        check_range(spec, layer)
        edits += [Edit(f"{layer}.attention", scale=0), Edit(f"{layer}.mlp", scale=0)]
    for position in hidden:
        if not 0 <= position < len(ids) - 1:
            raise UsageError(
                f"Position {position} is not an earlier token. Choose one from 0 to {len(ids) - 2}."
            )
    before = model.cache.logits(model.checked(ids), report)
    return shift(model, before, model.new_cache(edits, hidden).logits(ids, report))
