"""The header of a GGUF file, with the keys that llama.cpp's converter would write."""

import json
import math
from pathlib import Path
from typing import Any

import gguf
import numpy as np

from glasschat.weights.layers import Attention, DeltaNet, Rotary, ShortConvolution
from glasschat.weights.spec import ModelSpec

type Fields = dict[str, Any]

RENAMED = {
    "mistral": "llama",
    "mixtral": "llama",
    "ministral3": "mistral3",
    "gemma3_text": "gemma3",
    "gemma4_text": "gemma4",
    "gemma4_unified_text": "gemma4",
    "gpt_neox": "gptneox",
    "gpt_oss": "gpt-oss",
    "olmo3": "olmo2",
    "qwen3_moe": "qwen3moe",
    "qwen3_5_text": "qwen35",
    "qwen3_5_moe_text": "qwen35moe",
}


def architecture_of(spec: ModelSpec) -> str:
    if spec.family.startswith("granite"):
        return "granitemoe" if spec.layers[0].experts else "granite"
    return RENAMED.get(spec.family, spec.family)


def model_fields(spec: ModelSpec, rope: dict) -> Fields:
    """`rope` is a config's `rope_parameters`, which say how the context is stretched."""
    architecture = architecture_of(spec)
    epsilon = "rms_epsilon" if spec.norm == "rms" else "epsilon"
    keys = {
        "block_count": len(spec.layers),
        "context_length": spec.max_context,
        "embedding_length": spec.width,
        f"attention.layer_norm_{epsilon}": spec.norm_epsilon,
        "final_logit_softcapping": spec.logit_cap,
    }
    keys |= _attention(spec) | _feed_forward(spec) | _stretching(spec, rope)
    if architecture in OWN_KEYS:
        keys |= OWN_KEYS[architecture](spec)
    fields = {f"{architecture}.{key}": value for key, value in keys.items() if value is not None}
    return {"general.architecture": architecture} | fields


def rope_tensors(spec: ModelSpec, rope: dict) -> dict[str, np.ndarray]:
    """The ways of stretching that GGUF has no keys for."""
    rotary = _widest(spec).rotary
    if rope.get("rope_type") == "longrope":
        lengths = ("short", "long")
        return {f"rope_factors_{n}.weight": np.float32(rope[f"{n}_factor"]) for n in lengths}
    if rope.get("rope_type") == "llama3":
        pairs = len(rotary.frequencies)
        trained = rope["original_max_position_embeddings"]
        turns = trained / math.tau / rope["rope_theta"] ** (np.arange(pairs) / pairs)
        kept = np.interp(turns, [rope["low_freq_factor"], rope["high_freq_factor"]], [0, 1])
        return {"rope_freqs.weight": np.float32(1 / (kept + (1 - kept) / rope["factor"]))}
    if architecture_of(spec) == "gemma4":
        return {"rope_freqs.weight": np.float32([1 if f else 1e30 for f in rotary.frequencies])}
    return {}


def _once_or_each(values: list[int]) -> int | list[int]:
    return values[0] if len(set(values)) == 1 else values


def _widest(spec: ModelSpec) -> Attention:
    """The first of the layers that see furthest."""
    return max(spec.attention_layers.values(), key=lambda mixer: mixer.window or math.inf)


def _sliding(spec: ModelSpec) -> Attention | None:
    return next((mixer for mixer in spec.attention_layers.values() if mixer.window), None)


def _base(rotary: Rotary) -> float:
    first, second, *_ = rotary.frequencies
    return (first / second) ** len(rotary.frequencies)


def _attention(spec: ModelSpec) -> Fields:
    mixer = _widest(spec)
    sliding = _sliding(spec)
    kv_heads = [layer.kv_heads for layer in spec.attention_layers.values()]
    return {
        "attention.head_count": mixer.heads,
        "attention.head_count_kv": _once_or_each(kv_heads),
        "attention.key_length": mixer.head_width,
        "attention.value_length": mixer.head_width,
        "attention.sliding_window": sliding and sliding.window,
        "attn_logit_softcapping": mixer.cap,
    }


def _feed_forward(spec: ModelSpec) -> Fields:
    experts = spec.layers[0].experts
    widths = _once_or_each([(layer.dense or experts).width for layer in spec.layers])
    if experts is None:
        return {"feed_forward_length": widths}
    keys = {"expert_count": experts.count, "expert_used_count": experts.chosen}
    keys["feed_forward_length"] = widths if experts.own_norms else experts.width
    if architecture_of(spec) not in ("llama", "granitemoe"):
        keys["expert_feed_forward_length"] = experts.width
    if spec.layers[0].dense and not experts.own_norms:
        keys["expert_shared_feed_forward_length"] = widths
    return keys


def _stretching(spec: ModelSpec, rope: dict) -> Fields:
    rotary = _widest(spec).rotary
    if rotary is None:
        return {}
    kind = rope.get("rope_type")
    trained = rope.get("original_max_position_embeddings")
    keys = {
        "freq_base": float(rope.get("rope_theta") or _base(rotary)),
        "dimension_count": 2 * len(rotary.frequencies),
        "scaling.original_context_length": trained if kind in ("yarn", "longrope") else None,
    }
    if kind in ("linear", "yarn"):
        keys |= {"scaling.type": kind, "scaling.factor": float(rope["factor"])}
        keys["scaling.yarn_truncate"] = rope.get("truncate")
        keys["scaling.yarn_log_multiplier"] = rope.get("mscale_all_dim")
    for name in rope.keys() & {"beta_fast", "beta_slow", "attn_factor"}:
        keys[f"scaling.yarn_{name}"] = float(rope[name])
    if kind == "longrope":
        keys["scaling.attn_factor"] = math.sqrt(1 + math.log(spec.max_context / trained, trained))
    return {f"rope.{key}": value for key, value in keys.items()}


def _granite(spec: ModelSpec) -> Fields:
    return {
        "attention.scale": float(_widest(spec).scale),
        "embedding_scale": float(spec.embedding_scale),
        "residual_scale": float(spec.residual_scale),
        "logit_scale": 1 / spec.logit_scale,
    }


def _qwen35(spec: ModelSpec) -> Fields:
    mixer = next(layer.mixer for layer in spec.layers if isinstance(layer.mixer, DeltaNet))
    pairs = len(_widest(spec).rotary.frequencies)
    return {
        "full_attention_interval": min(spec.attention_layers) + 1,
        "rope.dimension_sections": [len(range(axis, pairs, 3)) for axis in range(3)] + [0],
        "ssm.conv_kernel": mixer.kernel_size,
        "ssm.state_size": mixer.key_head_width,
        "ssm.group_count": mixer.key_heads,
        "ssm.time_step_rank": mixer.value_heads,
        "ssm.inner_size": mixer.value_width,
    }


def _pattern(spec: ModelSpec) -> Fields:
    slides = [mixer.window is not None for mixer in spec.attention_layers.values()]
    return {"attention.sliding_window_pattern": slides} if any(slides) else {}


def _sliding_base(spec: ModelSpec) -> Fields:
    sliding = _sliding(spec)
    return {"rope.freq_base_swa": sliding and _base(sliding.rotary)}


def _gemma4(spec: ModelSpec) -> Fields:
    sliding = _sliding(spec)
    keys = {
        "attention.shared_kv_layers": len(spec.layers) - len(spec.caching_layers),
        "attention.key_length_swa": sliding.head_width,
        "attention.value_length_swa": sliding.head_width,
        "rope.dimension_count_swa": 2 * len(sliding.rotary.frequencies),
        "embedding_length_per_layer_input": spec.layer_embedding_width,
    }
    return keys | _sliding_base(spec) | _pattern(spec)


def _lfm2(spec: ModelSpec) -> Fields:
    mixers = [layer.mixer for layer in spec.layers]
    convolution = next(mixer for mixer in mixers if isinstance(mixer, ShortConvolution))
    return {
        "attention.head_count_kv": [getattr(mixer, "kv_heads", 0) for mixer in mixers],
        "shortconv.l_cache": convolution.kernel_size,
    }


OWN_KEYS = {
    "granite": _granite,
    "granitemoe": _granite,
    "qwen35": _qwen35,
    "qwen35moe": _qwen35,
    "gemma3": _sliding_base,
    "gemma4": _gemma4,
    "lfm2": _lfm2,
    "olmo2": lambda spec: _pattern(spec) | _sliding_base(spec),
    "mistral3": lambda spec: {"attention.temperature_scale": _widest(spec).rotary.growth},
    "gptneox": lambda spec: {"use_parallel_residual": spec.parallel_block},
}


def _word_cutting(pre_tokenizer: str) -> str:
    """llama.cpp's name for it, told by how numbers are cut."""
    if "Digits" in pre_tokenizer:
        return "smollm"
    return "dbrx" if "{1,3}" in pre_tokenizer else "gpt-2"


def vocabulary_fields(folder: Path, size: int, end_id: int) -> Fields:
    """The byte-level vocabulary in a folder."""
    source = json.loads((folder / "tokenizer.json").read_bytes())
    settings = json.loads((folder / "tokenizer_config.json").read_bytes())
    tokens = [f"[PAD{n}]" for n in range(size)]
    kinds = [gguf.TokenType.UNUSED] * size
    for token, number in source["model"]["vocab"].items():
        tokens[number] = token
        kinds[number] = gguf.TokenType.NORMAL
    for added in source["added_tokens"]:
        kind = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
        tokens[added["id"]] = added["content"]
        kinds[added["id"]] = kind
    merges = [m if isinstance(m, str) else " ".join(m) for m in source["model"]["merges"]]
    return {
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": _word_cutting(str(source["pre_tokenizer"])),
        "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.token_type": list(map(int, kinds)),
        "tokenizer.ggml.merges": merges,
        "tokenizer.ggml.add_bos_token": False,
        "tokenizer.ggml.eos_token_id": end_id,
        "tokenizer.chat_template": settings.get("chat_template"),
    }
