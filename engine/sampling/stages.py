"""The sampler's stages, which run in the order they are written here.

To add one, write a function from pool to pool and register it with `@stage`.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from glasschat.engine.sampling.pool import Pool, largest, leading
from glasschat.engine.sampling.settings import Sampling

DRY_LONGEST = 40
DRY_BREAKERS = b'\n:"*'
MIN_TEMPERATURE = 1e-6  # below this, logits would overflow


@dataclass(frozen=True)
class StageInputs:
    """What a stage is given besides the candidates: the settings and the text so far."""

    settings: Sampling
    context: Sequence[int]  # all that the model sees
    reply: Sequence[int]
    biases: Mapping[int, float]
    banned: Sequence[int]
    allowed: NDArray[np.bool_] | None  # by the constraint, for each token id
    piece: Callable[[int], bytes]
    uniform: Callable[[str], float]  # fixed by the seed, the token's index and the purpose given


type Apply = Callable[[Pool, StageInputs], Pool]


class SamplerStage(NamedTuple):
    """One rule of sampling, such as top-k, which rescores or cuts the candidate tokens."""

    name: str
    shown: Callable[[Sampling], object]  # its setting as shown, or None while it is switched off
    apply: Apply


STAGES: list[SamplerStage] = []


def stage(name: str, shown: Callable[[Sampling], object]) -> Callable[[Apply], Apply]:
    def register(apply: Apply) -> Apply:
        STAGES.append(SamplerStage(name, shown, apply))
        return apply

    return register


def _unless(value: float, neutral: float) -> str | None:
    return None if value == neutral else f"{value:g}"


def _filter(settings: Sampling, value: float, neutral: float) -> str | None:
    return _unless(value, neutral) if settings.temperature else None


@stage("bias", lambda s: "" if s.logit_bias else None)
def bias(pool: Pool, inputs: StageInputs) -> Pool:
    return pool.shifted(list(inputs.biases), np.array(list(inputs.biases.values())))


@stage("ban", lambda s: "" if s.ban else None)
def ban(pool: Pool, inputs: StageInputs) -> Pool:
    places, present = pool.find(inputs.banned)
    kept = np.ones(len(pool), bool)
    kept[places[present]] = False
    return pool.keep(kept)


@stage("repeat", lambda s: _unless(s.repeat_penalty, 1))
def repeat_penalty(pool: Pool, inputs: StageInputs) -> Pool:
    places, present = pool.find(inputs.context)
    scores = pool.scores.copy()
    seen = places[present]
    penalty = inputs.settings.repeat_penalty
    scores[seen] = np.where(scores[seen] > 0, scores[seen] / penalty, scores[seen] * penalty)
    return Pool(pool.ids, scores)


@stage("presence", lambda s: _unless(s.presence_penalty, 0))
def presence_penalty(pool: Pool, inputs: StageInputs) -> Pool:
    used = list(set(inputs.reply))
    return pool.shifted(used, np.full(len(used), -inputs.settings.presence_penalty))


@stage("frequency", lambda s: _unless(s.frequency_penalty, 0))
def frequency_penalty(pool: Pool, inputs: StageInputs) -> Pool:
    return pool.shifted(
        inputs.reply, np.full(len(inputs.reply), -inputs.settings.frequency_penalty)
    )


@stage("DRY", lambda s: _unless(s.dry_multiplier, 0))
def do_not_repeat_yourself(pool: Pool, inputs: StageInputs) -> Pool:
    """Penalise a token by the longest earlier phrase that it would go on repeating."""
    settings = inputs.settings
    context = np.asarray(inputs.context)
    followers = np.arange(1, len(context))
    lengths = {}
    for length in range(1, min(DRY_LONGEST, len(context)) + 1):
        token = int(context[-length])
        followers = followers[followers >= length]
        followers = followers[context[followers - length] == token]
        if not len(followers) or any(byte in DRY_BREAKERS for byte in inputs.piece(token)):
            break
        if length >= settings.dry_allowed:
            lengths.update(dict.fromkeys(context[followers].tolist(), length))
    excess = np.array(list(lengths.values()), float) - settings.dry_allowed
    return pool.shifted(list(lengths), -settings.dry_multiplier * settings.dry_base**excess)


@stage("constraint", lambda s: "" if s.constrained else None)
def constraint(pool: Pool, inputs: StageInputs) -> Pool:
    return pool if inputs.allowed is None else pool.keep(inputs.allowed[pool.ids])


@stage("greedy", lambda s: None if s.temperature else "")
def greedy(pool: Pool, inputs: StageInputs) -> Pool:
    return pool.keep(pool.scores.argmax(0, keepdims=True))


@stage("temperature", lambda s: _filter(s, s.temperature, 1))
def temperature(pool: Pool, inputs: StageInputs) -> Pool:
    divisor = max(inputs.settings.temperature, MIN_TEMPERATURE)
    return Pool(pool.ids, pool.scores / np.float32(divisor))


@stage("top-k", lambda s: _filter(s, s.top_k, 0))
def top_k(pool: Pool, inputs: StageInputs) -> Pool:
    return pool.keep(largest(pool.scores, inputs.settings.top_k))


@stage("top-p", lambda s: _filter(s, s.top_p, 1))
def top_p(pool: Pool, inputs: StageInputs) -> Pool:
    return pool.keep(leading(pool.scores, pool.probabilities, inputs.settings.top_p)[0])


@stage("min-p", lambda s: _filter(s, s.min_p, 0))
def min_p(pool: Pool, inputs: StageInputs) -> Pool:
    return pool.keep(pool.scores >= pool.scores.max() + np.float32(np.log(inputs.settings.min_p)))


@stage("typical-p", lambda s: _filter(s, s.typical_p, 1))
def typical_p(pool: Pool, inputs: StageInputs) -> Pool:
    """Prefer tokens that are about as surprising as the model expects to be."""
    typicality = -np.abs(pool.logprobs() + np.float32(pool.entropy))
    return pool.keep(leading(typicality, pool.probabilities, inputs.settings.typical_p)[0])


@stage("XTC", lambda s: _filter(s, s.xtc_probability, 0))
def exclude_top_choices(pool: Pool, inputs: StageInputs) -> Pool:
    """Now and then, cut every likely token but the least likely of them."""
    likely = pool.probabilities >= inputs.settings.xtc_threshold
    if inputs.uniform("xtc") >= inputs.settings.xtc_probability or not likely.any():
        return pool
    return pool.keep(pool.scores <= pool.scores[likely].min())
