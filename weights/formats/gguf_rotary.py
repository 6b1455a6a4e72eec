"""Rotary positions, from a GGUF file's keys and from its tensors of frequency factors."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from glasschat.weights.architecture.config import Config
from glasschat.weights.architecture.rotary import TRAINED, read_rotary
from glasschat.weights.common.errors import CheckpointError
from glasschat.weights.formats.gguf_keys import ANOTHER_FILE, ANOTHER_MODEL, ModelKeys
from glasschat.weights.layers import Rotary
from glasschat.weights.tensors import Tensor

FACTORS = "rope_freqs.weight"
SHORT_FACTORS = "rope_factors_short.weight"
LONG_FACTORS = "rope_factors_long.weight"
# LongRoPE's and llama3's stretching come as those tensors, and apply on top of these.
KINDS = {"none": "default", "linear": "linear", "yarn": "yarn", "longrope": "linear"}
UNROTATED = 1e30  # the factor of a pair that stands still


def trained_length(keys: ModelKeys) -> int:
    return keys.optional_size("rope.scaling.original_context_length") or keys.size("context_length")


def describe_rotary(
    keys: ModelKeys, stored: Mapping[str, Tensor], head_width: int, *, sliding: bool
) -> Rotary:
    architecture = keys.architecture
    stretched = architecture.stretches_windows or not sliding
    settings = _unstretched(keys, head_width, sliding=sliding)
    stretching = _stretching(keys)
    rotary = read_rotary(Config(settings | stretching if stretched else settings), head_width)
    if stretched:
        rotary = _with_factors(rotary, keys, stored)

    factor = keys.number("rope.scaling.attn_factor", 1)
    if not architecture.whole_attn_factor:
        rotary = replace(rotary, amplitude=rotary.amplitude * factor)
    elif stretched and factor != 1:
        rotary = replace(rotary, amplitude=factor)
    if growth := keys.optional_number("attention.temperature_scale"):
        rotary = replace(rotary, growth=growth, growth_period=trained_length(keys))
    return rotary


def _unstretched(keys: ModelKeys, head_width: int, *, sliding: bool) -> dict[str, Any]:
    """Under the names that a config gives them."""
    count_key = keys.key_for("rope.dimension_count", sliding=sliding)
    rotated = keys.size(count_key, head_width, most=head_width)
    if rotated % 2:
        raise keys.invalid(count_key, "even")
    if keys.architecture.paired_rows:
        keys.require(count_key, head_width)
    base_key = keys.key_for("rope.freq_base", sliding=sliding)
    theta = keys.number(base_key, 10_000)
    if theta <= 1:
        raise keys.invalid(base_key, "above 1")
    share = min(1, (rotated + 0.5) / head_width)  # it is rounded down
    return {"rope_theta": theta, "partial_rotary_factor": share}


def _stretching(keys: ModelKeys) -> dict[str, Any]:
    if keys.get("rope.scaling.yarn_ext_factor", 1) not in (1, -1):
        raise keys.unsupported("rope.scaling.yarn_ext_factor", ANOTHER_MODEL)
    keys.require("rope.scaling.mscale", 1)
    older_factor = keys.optional_number("rope.scale_linear")
    factor = keys.optional_number("rope.scaling.factor") or older_factor or 1
    growth = 0.1 * math.log(max(factor, 1))
    damping = keys.optional_number("rope.scaling.yarn_log_multiplier") or 0
    return {
        "rope_type": keys.choice("rope.scaling.type", KINDS, "linear"),
        "factor": factor,
        "attention_factor": (1 + growth) / (1 + damping * growth),
        "beta_fast": keys.optional_number("rope.scaling.yarn_beta_fast"),
        "beta_slow": keys.optional_number("rope.scaling.yarn_beta_slow"),
        "truncate": bool(keys.get("rope.scaling.yarn_truncate", keys.architecture.truncates_yarn)),
        "max_position_embeddings": keys.size("context_length"),
        TRAINED: trained_length(keys),
    }


def _with_factors(rotary: Rotary, keys: ModelKeys, stored: Mapping[str, Tensor]) -> Rotary:
    def divided_by(name: str) -> tuple[float, ...]:
        tensor = stored.get(name)
        pairs = len(rotary.frequencies)
        if tensor is None or tensor.shape != (pairs,) or not (tensor.floats() > 0).all():
            raise CheckpointError(
                f"{keys.path} stretches its context, but lacks {pairs} positive numbers in "
                f"{name}. {ANOTHER_FILE}"
            )
        factors = zip(rotary.frequencies, tensor.floats().tolist(), strict=True)
        return tuple(0.0 if factor >= UNROTATED else f / factor for f, factor in factors)

    has_factors = SHORT_FACTORS in stored or LONG_FACTORS in stored
    if not has_factors and keys.get("rope.scaling.type") != "longrope":
        return replace(rotary, frequencies=divided_by(FACTORS)) if FACTORS in stored else rotary
    if FACTORS in stored:
        raise CheckpointError(
            f"{keys.path} has {FACTORS} as well as LongRoPE, which is not supported. "
            + ANOTHER_MODEL
        )
    return Rotary(divided_by(SHORT_FACTORS), rotary.amplitude, divided_by(LONG_FACTORS))
