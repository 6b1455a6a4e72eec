"""GGUF's architectures as data: what llama.cpp takes for granted about each."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal


@dataclass(frozen=True)
class Architecture:
    family: str
    family_with_experts: str | None = None
    family_with_windows: str | None = None
    # Keys that mean something in this architecture and not in all, each with its default.
    keys: Mapping[str, Any] = field(default_factory=dict)
    ignored: tuple[str, ...] = ()  # beginnings of keys that do not change its result
    parts: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # its own names for tensors
    # Fixed fields of the ModelSpec and of its layers.
    traits: Mapping[str, Any] = field(default_factory=dict)
    attention_traits: Mapping[str, Any] = field(default_factory=dict)
    dense_traits: Mapping[str, Any] = field(default_factory=dict)
    expert_traits: Mapping[str, Any] = field(default_factory=dict)
    recurrent: Literal["delta_net", "convolution", "mamba"] | None = None  # beside attention
    scaled_embedding: bool = False
    paired_rows: bool = False  # a head's neighbouring rows rotate together, and not its halves
    unrotated_every: int = 0  # every nth layer has no positions
    stretches_windows: bool = True  # context scaling applies to sliding layers too
    truncates_yarn: bool = True  # where the file does not say
    whole_attn_factor: bool = False  # it replaces YaRN's own factor, and spares sliding layers
    deepest: int = 0  # the layers of the 27B model, which scales attention by width ÷ heads


WINDOW = "attention.sliding_window"
PATTERN = "attention.sliding_window_pattern"  # a list, or n: every nth layer has no window
SHARED_WIDTH = "expert_shared_feed_forward_length"

_EXPERTS = {"expert_count": 0}
_CLASSIC_DENSE = {"gated": False}
_FUSED_DENSE = {"mlp_in": ("ffn_up",)}
_NORM_AFTER_ATTENTION = {"mlp_norm": ("post_attention_norm",)}
_GEMMA_TRAITS = {"activation": "gelu_tanh", "output_norms": True}
_GEMMA_KEYS = {"final_logit_softcapping": 0, "rope.freq_base_swa": 10_000}
_HEAD_NORMS = {"query_key_norm": "head"}

_GRANITE = Architecture(
    "granite",
    family_with_experts="granitemoe",
    keys=_EXPERTS
    | dict.fromkeys(("logit_scale", "residual_scale", "embedding_scale", "attention.scale"), 0)
    | {SHARED_WIDTH: 0, "rope.scaling.finetuned": True},
    # The converter describes Mamba layers even where there are none. Deepstack is for images.
    ignored=("ssm.", "deepstack_mapping"),
    paired_rows=True,
)
_QWEN35 = Architecture(
    "qwen3_5_text",
    keys={
        "full_attention_interval": 4,
        "attention.recurrent_layers": None,
        "nextn_predict_layers": 0,
    },
    # These share the pairs of a head among the axes of an image. Text has one position for all.
    ignored=("rope.dimension_sections", "rope.mrope_", "mrope_"),
    parts=_NORM_AFTER_ATTENTION,
    attention_traits=_HEAD_NORMS | {"gated": True},
    recurrent="delta_net",
)

ARCHITECTURES = {
    "llama": Architecture("llama", family_with_experts="mixtral", keys=_EXPERTS, paired_rows=True),
    "mistral3": Architecture(
        "ministral3",
        keys={"attention.temperature_scale": 0, "rope.scaling.yarn_log_multiplier": 0},
        paired_rows=True,
    ),
    "qwen2": Architecture("qwen2"),
    "qwen3": Architecture("qwen3", attention_traits=_HEAD_NORMS),
    "qwen3moe": Architecture(
        "qwen3_moe", keys=_EXPERTS, ignored=(SHARED_WIDTH,), attention_traits=_HEAD_NORMS
    ),
    "qwen35": _QWEN35,
    "qwen35moe": replace(
        _QWEN35,
        family="qwen3_5_moe_text",
        keys={**_QWEN35.keys, **_EXPERTS, SHARED_WIDTH: 0},
        expert_traits={"shared_gate": True},
    ),
    "gemma2": Architecture(
        "gemma2",
        keys={
            WINDOW: 4096,
            PATTERN: 2,
            "attn_logit_softcapping": 50,
            "final_logit_softcapping": 30,
            "rope.freq_base_swa": None,
        },
        traits=_GEMMA_TRAITS,
        scaled_embedding=True,
        deepest=46,
    ),
    "gemma3": Architecture(
        "gemma3_text",
        keys=_GEMMA_KEYS | {PATTERN: 6},
        ignored=("attn_logit_softcapping",),  # a leftover of Gemma 2, which no engine applies
        traits=_GEMMA_TRAITS,
        attention_traits=_HEAD_NORMS,
        scaled_embedding=True,
        stretches_windows=False,
        deepest=62,
    ),
    "gemma4": Architecture(
        "gemma4_text",
        keys=_GEMMA_KEYS
        | _EXPERTS
        | {
            PATTERN: None,
            "final_logit_softcapping": 30,
            "attention.shared_kv_layers": 0,
            "attention.key_length_swa": None,
            "attention.value_length_swa": None,
            "rope.dimension_count_swa": None,
            "embedding_length_per_layer_input": 0,
        },
        traits=_GEMMA_TRAITS,
        attention_traits=_HEAD_NORMS | {"scale": 1.0, "value_norm": True},
        expert_traits={"own_norms": True, "scaled": True},
        scaled_embedding=True,
        stretches_windows=False,
    ),
    "gpt-oss": Architecture(
        "gpt_oss",
        keys=_EXPERTS | {PATTERN: 2, "rope.freq_base_swa": None},
        parts=_NORM_AFTER_ATTENTION,
        traits={"activation": "quick_gelu"},
        attention_traits={"sinks": True},
        expert_traits={"bias": True, "limit": 7.0},
        truncates_yarn=False,
    ),
    "granite": _GRANITE,
    "granitemoe": _GRANITE,
    "granitehybrid": replace(
        _GRANITE, family="granitemoehybrid", family_with_experts=None, recurrent="mamba"
    ),
    "lfm2": Architecture(
        "lfm2",
        keys={PATTERN: 0},
        parts={"final_norm": ("token_embd_norm",), "convolution": ("shortconv.conv",)},
        attention_traits=_HEAD_NORMS,
        recurrent="convolution",
    ),
    "olmo2": Architecture(
        "olmo2",
        family_with_windows="olmo3",
        keys={PATTERN: 4, "rope.freq_base_swa": None},
        traits={"input_norms": False, "output_norms": True},
        attention_traits={"query_key_norm": "whole"},
        stretches_windows=False,
        whole_attn_factor=True,
    ),
    "phi3": Architecture("phi3", keys={PATTERN: 0}, parts=_FUSED_DENSE),
    "smollm3": Architecture("smollm3", paired_rows=True, unrotated_every=4),
    "gpt2": Architecture(
        "gpt2",
        parts=_FUSED_DENSE,
        traits={"activation": "gelu_tanh", "norm": "layer", "learned_positions": True},
        dense_traits=_CLASSIC_DENSE,
    ),
    "gptneox": Architecture(
        "gpt_neox",
        keys={"use_parallel_residual": True},
        parts=_FUSED_DENSE,
        traits={"activation": "gelu", "norm": "layer"},
        dense_traits=_CLASSIC_DENSE,
    ),
}
# Any architecture may give a window, which is refused later if it would matter.
OPTIONAL_KEYS = frozenset().union(*(entry.keys for entry in ARCHITECTURES.values())) - {WINDOW}
