"""Measures reading and writing speed, with the sampler on and without speculation."""

import random
import time
from typing import NamedTuple

from glasschat.engine.api import Model
from glasschat.engine.generation.batch import read_together
from glasschat.engine.sampling.report import describe
from glasschat.engine.sampling.sampler import Sampler
from glasschat.engine.sampling.settings import Sampling
from glasschat.weights.common.errors import UsageError

REPORTED = 10


class Speed(NamedTuple):
    prefill_tokens_per_second: float
    decode_tokens_per_second: float


def measure_speed(
    model: Model,
    prompt_tokens: int = 512,
    new_tokens: int = 128,
    depth: int = 0,
    sampling: Sampling | None = None,
    sequences: int = 1,
) -> Speed:
    """Both are measured on top of `depth` tokens already in the cache, as llama-bench does.

    Decoding counts the tokens of all `sequences`, which part ways after `depth`.
    """
    if (needed := depth + max(prompt_tokens, new_tokens)) > model.info.context:
        raise UsageError(
            f"This test needs {needed:,} tokens of context, and there are {model.info.context:,}. "
            "Lower --depth or the token counts, or raise --context."
        )
    cache = model.cache
    tokenizer = model.tokenizer
    ids = random.Random(0).choices(range(tokenizer.size), k=depth + max(prompt_tokens, 1))
    sampler = Sampler(sampling or model.info.sampling, 0, tokenizer)
    cache.logits(ids[: depth + 1])  # also warms up

    cache.crop(depth)
    started = time.perf_counter()
    cache.logits(ids)
    prefill = prompt_tokens / (time.perf_counter() - started)

    cache.crop(depth)
    caches = [cache, *(cache.fork() for _ in range(1, sequences))]
    texts = {own: [*ids[:depth], (ids[depth] + n) % tokenizer.size] for n, own in enumerate(caches)}
    started = time.perf_counter()
    for _ in range(new_tokens):
        if sequences > 1:
            read_together(texts.items())
        for own, text in texts.items():
            sampled = sampler.sample(own.logits(text), text, text[depth + 1 :])
            text.append(describe(sampled.model, sampled.token, REPORTED, tokenizer, sampled).id)
    return Speed(prefill, sequences * new_tokens / (time.perf_counter() - started))
