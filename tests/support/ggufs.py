"""Tiny checkpoints that GGUF can hold, and the checks of a file against its two references."""

import re

import numpy as np

from glasschat.weights.checkpoint import open_checkpoint
from tests.support import llama_cpp, tiny

SQUARE_HEADS = {"linear_key_head_dim": 12}
# llama.cpp takes the last two layers with caches of their own to be one of each kind.
SHARING = {"num_kv_shared_layers": 3}
# The tiny checkpoints, less what GGUF has no keys for.
SOURCES = {
    "llama": ("llama", {}),
    "llama-biased-linear": ("llama-biased-linear", {}),
    "llama3": ("llama3", {}),
    "qwen2-yarn": ("qwen2-yarn", {}),
    "qwen3-yarn-attn-factor": ("qwen3", {"rope_parameters": tiny.YARN | {"attn_factor": 0.878}}),
    "qwen3-yarn-betas": (
        "qwen3",
        {"rope_parameters": tiny.YARN | {"beta_fast": 4, "beta_slow": 2}},
    ),
    "gemma2": ("gemma2", {"query_pre_attn_scalar": 16}),
    "gemma3": (
        "gemma3",
        {"query_pre_attn_scalar": 16, "num_hidden_layers": 7, "sliding_window_pattern": 6},
    ),
    "phi3-longrope": ("phi3", {"sliding_window": None, "original_max_position_embeddings": 256}),
    "smollm3": ("smollm3", {"no_rope_layer_interval": 4}),
    "gpt2": ("gpt2", {}),
    "neox": ("neox", {}),
    "neox-serial": ("neox-serial", {}),
    "granite": ("granite", {}),
    "granite4": ("granite4", {}),
    "granite-moe": ("granite-moe", {}),
    "granite-shared": ("granite-shared", {}),
    "mixtral": ("mixtral", {"sliding_window": None}),
    "ministral3": ("ministral3", {}),
    "olmo2": ("olmo2", {}),
    "olmo3": ("olmo3", {"rope_scaling": tiny.YARN | {"rope_theta": 500_000.0}}),
    "qwen3-moe": ("qwen3-moe", {"mlp_only_layers": None, "norm_topk_prob": True}),
    "qwen3.5": ("qwen3.5", SQUARE_HEADS),
    "qwen3.5-moe": ("qwen3.5-moe", SQUARE_HEADS),
    "gemma4": ("gemma4", SHARING),
    "gemma4-moe": ("gemma4-moe", {}),
    "gemma4-unified": ("gemma4-unified", {}),
    "gpt-oss": (
        "gpt-oss",
        {"swiglu_limit": 7.0, "rope_parameters": tiny.YARN | {"truncate": True}},
    ),
    "lfm2": ("lfm2", {"conv_bias": False}),
}


def write_source(folder, name, **more):
    variant, changes = SOURCES[name]
    return tiny.write(folder, variant, **changes | more)


def assert_as_llama_cpp(llama_tool, file, *arguments, **options):
    ids, expected = llama_cpp.logprobs(llama_tool, file, *arguments, **options)
    # Its GELU comes from a table of float16, and is always the tanh form.
    tolerance = 1e-3 if open_checkpoint(file).spec.activation == "silu" else 2e-2
    np.testing.assert_allclose(llama_cpp.our_logprobs(file, ids), expected, atol=tolerance)
    return ids


def assert_as_transformers(file, source, ids):
    expected = tiny.reference_logprobs(tiny.reference(source), ids)
    np.testing.assert_allclose(llama_cpp.our_logprobs(file, ids), expected, atol=5e-4)


def renamed(fields, architecture):
    """The same keys under another architecture's name."""
    prefix = f"{fields['general.architecture']}."
    moved = {re.sub(f"^{re.escape(prefix)}", f"{architecture}.", k): v for k, v in fields.items()}
    return moved | {"general.architecture": architecture}
