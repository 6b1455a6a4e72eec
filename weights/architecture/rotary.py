"""Rotary frequencies, under each way of stretching a model's context."""

import math
from collections.abc import Callable, Iterable

from glasschat.weights.architecture.config import Config
from glasschat.weights.layers import Rotary

TRAINED = "original_max_position_embeddings"


def _slow(plain: list[float], factor: float, kept: Iterable[float]) -> tuple[float, ...]:
    """Divide each frequency by `factor`, but for its share that is kept."""
    shares = (min(1.0, max(0.0, share)) for share in kept)
    return tuple(f * (s + (1 - s) / factor) for f, s in zip(plain, shares, strict=True))


def divided(frequencies: Iterable[float], factors: Iterable[float]) -> tuple[float, ...]:
    return tuple(f / factor for f, factor in zip(frequencies, factors, strict=True))


def _divide(plain: list[float], rope: Config, key: str) -> tuple[float, ...]:
    factors = (Config({key: factor}).number(key) for factor in rope.items(key, len(plain)))
    return divided(plain, factors)


def _stretch(rope: Config) -> float:
    return rope.number("factor", rope.size("max_position_embeddings") / rope.size(TRAINED))


def _llama3(plain: list[float], rope: Config) -> Rotary:
    high = rope.number("high_freq_factor")
    low = rope.number("low_freq_factor")
    if high <= low:
        raise rope.invalid("high_freq_factor", "above low_freq_factor")
    turns = (rope.size(TRAINED) * frequency / math.tau for frequency in plain)
    return Rotary(_slow(plain, rope.number("factor"), ((t - low) / (high - low) for t in turns)))


def _yarn(plain: list[float], rope: Config) -> Rotary:
    pairs = len(plain)
    factor = _stretch(rope)
    theta = rope.number("rope_theta")
    if theta <= 1:
        raise rope.invalid("rope_theta", "above 1")

    def pair_that_turns(times: float) -> float:
        return pairs * math.log(rope.size(TRAINED) / (times * math.tau), theta)

    low = pair_that_turns(rope.number("beta_fast", 32))
    high = pair_that_turns(rope.number("beta_slow", 1))
    if rope.get("truncate", True):
        low = math.floor(low)
        high = math.ceil(high)
    low = max(low, 0)
    high = min(high, 2 * pairs - 1)
    kept = (1 - (pair - low) / (high - low or 0.001) for pair in range(pairs))
    amplitude = rope.number("attention_factor", _yarn_amplitude(rope, factor))
    return Rotary(_slow(plain, factor, kept), amplitude)


def _yarn_amplitude(rope: Config, factor: float) -> float:
    gain = 0.1 * math.log(max(factor, 1))
    if rope.get("mscale") and rope.get("mscale_all_dim"):
        return (1 + gain * rope.number("mscale")) / (1 + gain * rope.number("mscale_all_dim"))
    return 1 + gain


def _proportional(plain: list[float], rope: Config) -> Rotary:
    """Pairs are made across the whole head, and the slowest of them stand still."""
    turning = int(len(plain) * _share(rope))
    factor = rope.number("factor", 1)
    return Rotary(tuple(f / factor if pair < turning else 0.0 for pair, f in enumerate(plain)))


def _share(rope: Config) -> float:
    share = rope.number("partial_rotary_factor", 1)
    if share > 1:
        raise rope.invalid("partial_rotary_factor", "an even share of a head")
    return share


def _longrope(plain: list[float], rope: Config) -> Rotary:
    rope.require("long_mscale", None)
    usual = math.sqrt(1 + math.log(max(_stretch(rope), 1), max(rope.size(TRAINED), 2)))
    amplitude = rope.number("attention_factor", usual)
    return Rotary(
        _divide(plain, rope, "short_factor"), amplitude, _divide(plain, rope, "long_factor")
    )


KINDS: dict[str, Callable[[list[float], Config], Rotary]] = {
    "default": lambda plain, rope: Rotary(tuple(plain)),
    "linear": lambda plain, rope: Rotary(tuple(f / rope.number("factor") for f in plain)),
    "llama3": _llama3,
    "yarn": _yarn,
    "longrope": _longrope,
    "su": _longrope,
    "proportional": _proportional,
}


def rope_settings(config: Config, *, sliding: bool) -> Config:
    """One layer's settings, from either `rope_parameters` or `rope_theta` with `rope_scaling`."""
    local = sliding and config.get("rope_local_base_freq")
    scaled = config.get("rope_scaling") and not local
    rope = config.section("rope_scaling" if scaled else "rope_parameters")
    if rope.get("full_attention"):
        rope = rope.section("sliding_attention" if sliding else "full_attention")
    context = config.get("max_position_embeddings")
    rope = rope.with_defaults(
        {
            "rope_type": rope.get("type"),
            "rope_theta": local or config.get("rotary_emb_base", config.get("rope_theta", 10_000)),
            "partial_rotary_factor": config.get("partial_rotary_factor", config.get("rotary_pct")),
            "max_position_embeddings": context,
        }
    )
    return Config({**rope.values, TRAINED: config.get(TRAINED, rope.get(TRAINED, context))})


def read_rotary(rope: Config, head_width: int) -> Rotary:
    kind = rope.choice("rope_type", KINDS, "default")
    width = head_width if kind is _proportional else int(head_width * _share(rope))
    if width % 2 or not width:
        raise rope.invalid("partial_rotary_factor", "an even share of a head")
    theta = rope.number("rope_theta")
    plain = [theta ** (-index / width) for index in range(0, width, 2)]
    return kind(plain, rope)
