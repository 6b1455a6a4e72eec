"""Model families as data: how each one's config and tensor names map to ours."""

from glasschat.weights.architecture.families import (
    classic,
    gemma,
    gemma4,
    gpt_oss,
    granite,
    lfm,
    mistral,
    olmo,
    qwen,
)
from glasschat.weights.architecture.family import Family

FAMILIES: dict[str, Family] = {
    model_type: family
    for maker in (classic, gemma, gemma4, gpt_oss, granite, lfm, mistral, olmo, qwen)
    for model_type, family in maker.FAMILIES.items()
}
# Keys that one family computes and another ignores.
OPTIONAL_KEYS = frozenset().union(*(family.optional_keys for family in FAMILIES.values()))
# Models that also see or hear → the families that their text model may be, the usual one first.
WRAPPERS = {
    "gemma3": ("gemma3_text",),
    "gemma4": ("gemma4_text",),
    "gemma4_unified": ("gemma4_unified_text",),
    "lfm2_vl": ("lfm2",),
    "mistral3": ("mistral", "ministral", "ministral3"),
    "qwen3_5": ("qwen3_5_text",),
    "qwen3_5_moe": ("qwen3_5_moe_text",),
}
