"""Both Granite models on their real weights. These download them, and never skip."""

import gc
from functools import cache

import numpy as np
import pytest
from transformers import AutoModelForCausalLM, AutoTokenizer

from glasschat.engine import load
from tests.support import tiny

DENSE = "ibm-granite/granite-4.0-350m"
EXPERTS = "ibm-granite/granite-3.1-1b-a400m-instruct"
CHAT = [
    {"role": "system", "content": "You write stories."},
    {"role": "user", "content": "Héllo! Tell a long story about a lighthouse. 🙂"},
]


def lean_reference(name):
    """It computes in float32, but widens one layer at a time: half the memory."""
    model = AutoModelForCausalLM.from_pretrained(name, dtype="auto", attn_implementation="eager")
    stored = {weight: weight.data for weight in model.model.layers.parameters()}

    def widen(layer, inputs):
        layer.float()

    def narrow(layer, inputs, output):
        for weight in layer.parameters():
            weight.data = stored[weight]

    for module in (model.model.embed_tokens, model.model.norm, model.lm_head):
        module.float()
    for layer in model.model.layers:
        layer.register_forward_pre_hook(widen)
        layer.register_forward_hook(narrow)
    return model


@cache  # both backends ask about the same reply
def expected_logprobs(name, ids, vocabulary):
    return tiny.reference_logprobs(lean_reference(name), list(ids), vocabulary)


def greedy_reply(name, backend):
    model = load(name, backend=backend, device="cpu", precision="exact")
    generation = model.generate(CHAT, temperature=0, max_tokens=64)
    return generation.prompt_ids, list(generation)


@pytest.mark.parametrize(("name", "backend"), [(DENSE, "cpu"), (DENSE, "torch"), (EXPERTS, "cpu")])
def test_greedy_reply_and_logprobs_match(name, backend):
    prompt, steps = greedy_reply(name, backend)
    gc.collect()  # so that one model is in memory at a time
    tokenizer = AutoTokenizer.from_pretrained(name)
    assert prompt == tokenizer.apply_chat_template(CHAT, add_generation_prompt=True)["input_ids"]
    reply = [step.id for step in steps]
    assert len(reply) == 64
    # If transformers prefers each of our tokens in turn, its own greedy reply is the same.
    logprobs = expected_logprobs(name, (*prompt, *reply), len(tokenizer))
    expected = logprobs[len(prompt) - 1 : -1]
    assert reply == expected.argmax(-1).tolist()
    errors = [
        candidate.logprob - row[candidate.id]
        for step, row in zip(steps, expected, strict=True)
        for candidate in step.top
    ]
    assert np.abs(errors).max() < 0.01
