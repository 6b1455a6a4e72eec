"""Times the loaded model, always on caches of its own."""

import time
from itertools import cycle, islice

from glasschat.engine.api import Model
from glasschat.engine.backends.base import LOGITS
from glasschat.engine.backends.lookup import embed
from glasschat.engine.cache import Cache
from glasschat.engine.inspection.attention import layers_to_map
from glasschat.engine.inspection.lone_layer import LoneLayer
from glasschat.engine.inspection.walk_results import (
    AllAtOnce,
    AttentionCost,
    CacheSaving,
    CostAtLength,
    SavingAtLength,
    Timing,
)
from glasschat.weights.common.progress import Progress, Reporter
from glasschat.weights.tensors import Floats

MEASURING = "Measuring"
PATIENCE_SECONDS = 1.5  # after this long, no longer text is begun
FEWEST_AT_ONCE = 4
MOST_AT_ONCE = 8
CACHED_LENGTHS = (16, 32, 64, 128)
LONGEST_ATTENDED = 2048
COST_STEPS = 8
COST_RUNS = 3
COST_PASS_TOKENS = 64


def _repeated(ids: list[int], length: int) -> list[int]:
    """The end of the text, which is said again as often as it takes."""
    return list(islice(cycle(ids[-length:]), length))


def _timed(cache: Cache, ids: list[int]) -> tuple[Timing, int]:
    """What it takes to have the logits after `ids`, and their favourite."""
    computed = cache.computed
    started = time.perf_counter()
    (result,) = cache.passes(ids, len(ids) - 1)
    seconds = time.perf_counter() - started
    return Timing(cache.computed - computed, seconds), int(result[LOGITS].argmax())


def _warm_up(model: Model, ids: list[int]) -> None:
    """A first pass may have to make a plan, or to wake threads."""
    model.new_cache().logits(ids[:1])


def all_at_once(model: Model, ids: list[int], report: Reporter) -> AllAtOnce:
    length = min(max(len(ids), FEWEST_AT_ONCE), MOST_AT_ONCE, model.info.context)
    ids = _repeated(ids, length)
    _warm_up(model, ids)
    cache = model.new_cache()
    in_turn = []
    for count in range(length):
        report(Progress(MEASURING, count, length))
        in_turn.append(_timed(cache, ids[: count + 1]))
    together, favourite = _timed(model.new_cache(), ids)
    return AllAtOnce(
        tuple(map(model.tokenizer.piece, ids)),
        together,
        tuple(timing for timing, _ in in_turn),
        favourite == in_turn[-1][1],
    )


def cache_saving(model: Model, ids: list[int], report: Reporter) -> CacheSaving:
    lengths = sorted({min(length, model.info.context) for length in CACHED_LENGTHS})
    _warm_up(model, ids)
    deadline = time.perf_counter() + PATIENCE_SECONDS
    savings = []
    for number, length in enumerate(lengths):
        report(Progress(MEASURING, number, len(lengths)))
        cache = model.new_cache()
        text = _repeated(ids, length)
        without_cache, _ = _timed(cache, text)
        # So short a time would show any hiccup.
        tries = [_timed(cache, text)[0] for _ in range(COST_RUNS)]
        with_cache = min(tries, key=lambda timing: timing.seconds)
        savings.append(SavingAtLength(length, without_cache, with_cache))
        if time.perf_counter() > deadline:
            break
    return CacheSaving(tuple(savings), model.backend.cache_bytes_per_token)


def _seconds_attending(alone: LoneLayer, embeddings: Floats, start: int) -> float:
    """The layer's time, less its time with that step left out. Each is the best of a few runs."""

    def seconds(skipped: str | None) -> float:
        started = time.perf_counter()
        alone.gather(embeddings, start, skipped=skipped)
        return time.perf_counter() - started

    whole, rest = zip(*((seconds(None), seconds("attend")) for _ in range(COST_RUNS)), strict=True)
    return max(0.0, float(min(whole) - min(rest)))


def attention_cost(model: Model, ids: list[int], report: Reporter) -> AttentionCost:
    """One reading gives every length, since each text is the start of the next."""
    spec = model.checkpoint.spec
    mixers = spec.caching_layers
    unlimited = (n for n, mixer in mixers.items() if not mixer.window)
    layer = next(unlimited, layers_to_map(spec, None, None)[0])
    longest = min(LONGEST_ATTENDED, model.info.context)
    steps = min(COST_STEPS, longest)
    size = min(COST_PASS_TOKENS, longest // steps)  # the same in every pass, so one plan serves
    step = longest // steps // size * size
    text = _repeated(ids, steps * step)
    window = mixers[layer].window or longest

    alone = LoneLayer(model, layer)
    deadline = time.perf_counter() + PATIENCE_SECONDS
    costs: list[CostAtLength] = []
    seconds = 0.0
    for length in range(step, len(text) + 1, step):
        report(Progress(MEASURING, len(costs), steps))
        for start in range(length - step, length, size):
            embeddings = embed(model.checkpoint, text[start : start + size], range(size))
            seconds += _seconds_attending(alone, embeddings, start)
        pairs = sum(min(seen, window) for seen in range(1, length + 1))
        costs.append(CostAtLength(length, pairs, seconds))
        # An even number of steps has a text half as long as the last, to set beside it.
        if len(costs) % 2 == 0 and time.perf_counter() > deadline:
            break
    return AttentionCost(layer, tuple(costs))
