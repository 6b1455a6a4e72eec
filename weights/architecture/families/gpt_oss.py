"""gpt-oss."""

from glasschat.weights.architecture.blocks import read_experts
from glasschat.weights.architecture.config import Config
from glasschat.weights.architecture.family import GROUPED_KEYS, WINDOW_KEYS, Family
from glasschat.weights.architecture.naming import LLAMA_PARTS, Naming, Parameter, expert_parts
from glasschat.weights.architecture.rotary import TRAINED
from glasschat.weights.layers import LayerSpec

PARTS = (
    LLAMA_PARTS
    | expert_parts("mlp.experts")
    | {"router": ("mlp.router",), "sinks": (Parameter("self_attn.sinks"),)}
)


def _with_experts(config: Config, layer: LayerSpec, earlier: list[LayerSpec]) -> LayerSpec:
    config.require("swiglu_alpha", 1.702)  # which makes its activation quick_gelu
    limit = config.number("swiglu_limit", 7)
    return LayerSpec(
        layer.mixer, None, read_experts(config, "intermediate_size", bias=True, limit=limit)
    )


FAMILIES = {
    "gpt_oss": Family(
        "GptOssForCausalLM",
        Naming(PARTS, experts_transposed=True, experts_interleaved=True),
        defaults={
            "head_dim": 64,
            "attention_bias": True,
            "sliding_window": 128,
            "max_position_embeddings": 131_072,
            "rms_norm_eps": 1e-5,
            "num_local_experts": 128,
            "num_experts_per_tok": 4,
            "rope_theta": 150_000,
            "rope_parameters": {
                "rope_type": "yarn",
                "factor": 32,
                "truncate": False,
                TRAINED: 4096,
            },
        },
        optional_keys=GROUPED_KEYS | WINDOW_KEYS | {"attention_bias"},
        traits={"activation": "quick_gelu"},
        attention_traits={"sinks": True},
        slides=lambda config, layer: layer % 2 == 0,
        complete=_with_experts,
    )
}
