"""Several replies in one pass, and reading a prompt before it is asked for."""

import itertools

import numpy as np
import pytest

from glasschat.engine import UsageError, load
from tests.engine.test_generation import ENDLESS
from tests.support import tiny

IDS = tiny.random_ids(250)
VARIANTS = ["llama", "granite-moe", "qwen3.5", "phi3"]


@pytest.mark.parametrize("variant", VARIANTS)
def test_each_reply_in_a_batch_is_the_one_that_it_would_be_alone(checkpoints, variant, monkeypatch):
    model = load(checkpoints(variant), backend="cpu", precision="q8")
    prompts = ["the cat", IDS[:60], IDS[:61], IDS, "a"]
    settings = {"max_tokens": 20, "stop": "e", **ENDLESS}
    expected = [list(model.generate(prompt, **settings)) for prompt in prompts]
    sizes = []
    run = model.backend.run
    monkeypatch.setattr(
        model.backend, "run", lambda work: sizes.append(len(work.spans)) or run(work)
    )
    batch = model.generate_batch(prompts, **settings)
    steps = list(batch)
    assert [[step for n, step in steps if n == own] for own in range(5)] == expected
    assert all(reply.reason in ("stop", "length") for reply in batch.replies)
    assert max(sizes) >= 3
    assert len(sizes) < 0.7 * len(steps)


def test_a_batch_that_is_no_list_of_prompts_or_too_long_is_refused(folder):
    model = load(folder)
    with pytest.raises(UsageError, match="list of prompts"):
        model.generate_batch("the cat")
    with pytest.raises(UsageError, match="at most 64 prompts"):
        model.generate_batch(itertools.repeat("a"))
    assert list(model.generate_batch([])) == []


@pytest.mark.parametrize("variant", VARIANTS)
def test_reading_gradually_can_be_left_and_taken_up_again(checkpoints, variant, monkeypatch):
    monkeypatch.setattr("glasschat.engine.cache.GRADUAL_SECONDS", 0)
    model = load(checkpoints(variant), backend="cpu")
    cache = model.new_cache()
    assert len(list(itertools.islice(cache.read_gradually(IDS), 3))) == 3
    assert cache.ids == IDS[:24]
    list(cache.read_gradually(IDS))
    assert cache.computed == len(IDS)
    assert np.array_equal(cache.recall(IDS), model.cache.logits(IDS))
