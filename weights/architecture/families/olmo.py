"""OLMo 2 and 3, which norm what a block gives and not what it takes."""

from dataclasses import replace

from glasschat.weights.architecture.family import GROUPED_KEYS, WINDOW_KEYS, Family
from glasschat.weights.architecture.naming import (
    OUTPUT_NORM_PARTS,
    Naming,
)

_OLMO2 = Family(
    "Olmo2ForCausalLM",
    Naming(OUTPUT_NORM_PARTS),
    defaults={"rms_norm_eps": 1e-5},
    optional_keys=GROUPED_KEYS | {"attention_bias"},
    traits={"input_norms": False, "output_norms": True},
    attention_traits={"query_key_norm": "whole"},
)

FAMILIES = {
    "olmo2": _OLMO2,
    "olmo3": replace(
        _OLMO2,
        class_name="Olmo3ForCausalLM",
        defaults={**_OLMO2.defaults, "rope_theta": 500_000, "sliding_window": 4096},
        optional_keys=_OLMO2.optional_keys | WINDOW_KEYS,
        rope_by_layer_kind=True,
        slides=lambda config, layer: (layer + 1) % 4 != 0,
    ),
}
