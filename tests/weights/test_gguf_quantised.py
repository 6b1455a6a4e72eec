"""A quantised GGUF file of each newer family, on the CPU backend, against llama.cpp."""

import numpy as np
import pytest

from benchmarks.gguf_writer import Kind, write_gguf
from glasschat.engine import load
from tests.support import llama_cpp, tiny
from tests.support.ggufs import write_source

# Every row is a whole number of blocks.
BLOCKS = {"hidden_size": 96, "intermediate_size": 64, "num_attention_heads": 6}
QWEN35 = {"linear_key_head_dim": 16, "linear_value_head_dim": 16}
QUANTISED = {
    "granite": {},
    "granite-moe": {},
    "mixtral": {},
    "ministral3": {},
    "olmo3": {},
    "qwen3-moe": {"moe_intermediate_size": 32},
    "qwen3.5": QWEN35,
    "qwen3.5-moe": QWEN35 | {"moe_intermediate_size": 32, "shared_expert_intermediate_size": 64},
    "gemma4": {"hidden_size_per_layer_input": 32},
    "gemma4-moe": {"moe_intermediate_size": 32},
    "gpt-oss": {},
    "lfm2": {"block_multiple_of": 32},
}


def mixed_kinds(name):
    """As in real files, the parts of one of our matrices may be of different types."""
    if "_exps" in name:
        return Kind.MXFP4 if name.startswith("blk.0.") else Kind.Q4_0
    return Kind.Q8_0 if "attn_v" in name or "attn_gate" in name or "embd" in name else Kind.Q4_0


def typical_divergence(expected, actual):
    """The median, since a token whose experts are nearly tied may go either way."""
    return np.median((np.exp(expected) * (expected - actual)).sum(-1))


@pytest.mark.parametrize("name", QUANTISED)
def test_a_quantised_file_computes_what_llama_cpp_does(llama_tool, tmp_path, name):
    source = write_source(tmp_path / "source", name, **BLOCKS | QUANTISED[name])
    file = write_gguf(source, tmp_path / "m.gguf", mixed_kinds)
    ids, expected = llama_cpp.logprobs(llama_tool, file)
    model = load(file, backend="cpu")
    assert model.info.precision == "q4"
    ours = typical_divergence(expected, tiny.log_softmax(tiny.all_logits(model, ids)))
    unquantised = typical_divergence(expected, llama_cpp.our_logprobs(source, ids))
    assert ours < unquantised / 10  # both round activations, each in its own way
