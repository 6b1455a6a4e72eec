"""Writes what `arm_checks.py` needs torch for: models, converted weights and results to expect."""

import os
from pathlib import Path

import numpy as np

from glasschat.engine import Message, load
from glasschat.engine.backends.base import LOGITS
lazy from tests.support import tiny

RECORDS = Path(os.environ["ARM_RECORDS"])
IDS = np.random.default_rng(0).integers(3, 400, 140).tolist()  # more than a block of the cache
# Between them: windows, soft caps, experts, sinks, recurrent layers and each type of weight.
TINY_MODELS = {"gemma2": "float32", "gpt-oss": "bfloat16", "qwen3.5": "float16"}
EXACT = ("gpt-oss", "qwen3.5")
ROUNDED = "gemma2"
REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
REAL_PRECISIONS = ("exact", "q8")
SYSTEM = "Be brief."  # the template's own is three times as long
QUESTION = "What is the capital of France?"


def all_logits(model):
    return np.concatenate([results[LOGITS] for results in model.new_cache().passes(IDS, 0)])


def real_reply(precision):
    """Its tokens, their log-probabilities, and its text."""
    model = load(REAL_MODEL, backend="cpu", precision=precision)
    messages = [Message("system", SYSTEM), Message("user", QUESTION)]
    steps = list(model.generate(messages, temperature=0, max_tokens=8))
    text = "".join(step.text for step in steps)
    return [step.id for step in steps], [step.chosen.logprob for step in steps], text


def record():
    import torch

    for variant, dtype in TINY_MODELS.items():
        folder = tiny.write(RECORDS / variant, variant, getattr(torch, dtype))
        np.save(RECORDS / f"{variant}.npy", tiny.reference_logprobs(tiny.reference(folder), IDS))
    np.save(RECORDS / "rounded.npy", all_logits(load(RECORDS / ROUNDED, precision="q4")))
    for precision in REAL_PRECISIONS:
        ids, logprobs, _ = real_reply(precision)
        np.savez(RECORDS / f"reply-{precision}.npz", ids=ids, logprobs=logprobs)


if __name__ == "__main__":
    record()
