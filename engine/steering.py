"""Makes a steering vector from contrasting texts."""

from collections.abc import Iterable, Sequence

import numpy as np

from glasschat.engine.cache import Cache
from glasschat.engine.runner import Runner
from glasschat.weights.common.errors import UsageError
from glasschat.weights.common.progress import Progress, Reporter
from glasschat.weights.formats.control_vector import ControlVector
from glasschat.weights.tensors import Floats


def _usual_layers(count: int) -> range:
    """The middle half: earlier layers hold mostly spelling, and later ones the next token."""
    return range(max(1, count // 4), max(2, 3 * count // 4))


def _mean_stream(runner: Runner, ids: list[int], layers: Sequence[int]) -> Floats:
    """[layer, width]. The first token's stream is huge whatever it is, so it is left out."""
    taps = [f"{layer}.residual" for layer in layers]
    total = np.zeros((len(layers), runner.checkpoint.spec.width), np.float32)
    for result in Cache(runner).passes(ids, 1, taps=frozenset(taps), all_logits=False):
        total += [result[tap].sum(0) for tap in taps]
    return total / np.float32(len(ids) - 1)


def contrast(
    runner: Runner,
    toward: Sequence[list[int]],
    away: Sequence[list[int]],
    wanted: Iterable[int] | None,
    report: Reporter,
) -> ControlVector:
    """The difference of the two sides' mean streams, shared out over the layers."""
    spec = runner.checkpoint.spec
    layers = sorted(set(_usual_layers(len(spec.layers)) if wanted is None else wanted))
    if not layers or not all(1 <= layer < len(spec.layers) for layer in layers):
        raise UsageError(f"A steering vector can use layers 1 to {len(spec.layers) - 1}.")
    if sorted(toward) == sorted(away):
        raise UsageError("The two sides are the same, so they give no direction. Change one.")
    difference = np.zeros((len(layers), spec.width), np.float32)
    weighted = [(ids, 1 / len(toward)) for ids in toward] + [(ids, -1 / len(away)) for ids in away]
    for done, (ids, weight) in enumerate(weighted):
        report(Progress("Reading the texts", done, len(weighted)))
        difference += np.float32(weight) * _mean_stream(runner, ids, layers)
    directions = dict(zip(layers, difference / np.float32(len(layers)), strict=True))
    return ControlVector(directions, family=spec.family)
