"""Every number names its model, and none mixes two."""

import math

import pytest

from glasschat.engine import Message, load
from tests.support import tiny
from tests.support.app import running

SHORT = {"max_tokens": 6, "seed": 1, "ban": ["<|im_end|>"]}
FIRST = "llama · exact · cpu"


def logprobs_by(model, ids):
    prompt = model.generate([Message("user", "the cat")]).prompt_ids
    return [step.logprob for step in model.score([*prompt, *ids], first=len(prompt))]


@pytest.fixture(params=["family", "precision", "namesake"])
def other(request, folder, checkpoints, tmp_path):
    """Options for a second model that has the first one's vocabulary."""
    return {
        "family": lambda: {"model": checkpoints("qwen3")},
        "precision": lambda: {"model": folder, "precision": "q8"},
        "namesake": lambda: {"model": tiny.copy(checkpoints("qwen2"), tmp_path / "llama")},
    }[request.param]()


async def test_a_reply_that_another_model_goes_on_with_is_scored_anew(folder, other):
    second = load(**other)
    async with running(folder, **SHORT) as app:
        await app.send("the cat")
        ids, logprob = app.leaf.ids, app.leaf.logprob
        await app.press("f3", "1")
        app.app.screen.action_stop(17)
        await app.sees("drawn by lot")
    async with running(**other, size=(120, 40), launch={"resume": True}, **SHORT) as app:
        old = app.leaf
        await app.press("ctrl+t", "home", "right", "right", "l")
        await app.sees("no candidates of the loaded model")
        await app.press("i", "1")
        await app.sees(f"Inside {second.info.label}")
        await app.click("18 next token")
        await app.sees("Take the favourite")
        assert "drawn by lot" not in app.text  # that draw was the first model's
        await app.press("escape", "2" if old.steps[2].rank != 2 else "3")
        picked = app.leaf
        assert (picked.ids[:2], picked.model) == (ids[:2], second.info.label)
        assert picked.logprob == pytest.approx(sum(logprobs_by(second, picked.ids)), abs=1e-4)
        await app.press("d")
        await app.sees(f"{FIRST} {second.info.label}")
        await app.press("escape", "b")
        await app.sees(f"m1: {FIRST}")
        await app.sees(f"{picked.logprob:.2f} 9 m{1 if second.info.label == FIRST else 2}")
        await app.press("up", "enter", "r")
        assert (app.leaf.ids[:6], len(app.leaf.ids)) == (ids, 12)
        assert app.leaf.logprob == pytest.approx(sum(logprobs_by(second, app.leaf.ids)), abs=1e-4)
        assert (old.model, old.logprob) == (FIRST, logprob)


async def test_the_same_model_keeps_its_numbers_and_an_old_mixed_reply_shows_no_sum(folder):
    async with running(folder, **SHORT) as app:
        await app.send("the cat")
    async with running(folder, size=(120, 40), launch={"resume": True}, **SHORT) as app:
        old = app.leaf
        await app.press("ctrl+g")
        assert (len(app.leaf.ids), app.leaf.steps[:6]) == (12, old.steps)
        await app.press("ctrl+r")
        old.model = mixed = f"qwen3 · exact · cpu, then {FIRST}"
        old.logprob = -123.45
        await app.press("ctrl+t", "b")
        await app.sees("mixed 6 m1")
        assert "123.45" not in app.text
        await app.press("home", "down", "d")
        await app.sees("by two models")
        assert app.text.count("log p") == 1
        await app.press("escape", "enter")
        await app.sees(f"Assistant · {mixed}")
        await app.sees(f"computed by {FIRST}; the")
        await app.press("space")
        assert (app.leaf.model, len(app.leaf.ids)) == (FIRST, 7)


async def test_a_sum_that_lacks_some_tokens_says_so(folder):
    async with running(folder, size=(120, 40), **SHORT) as app:
        await app.send("the cat")
        served, first = app.leaf, app.leaf.steps[0]
        await app.press("ctrl+r")
        served.vocabulary = "server llama"
        served.steps[0] = first._replace(chosen=first.chosen._replace(logprob=math.nan))
        await app.press("ctrl+t", "b")
        await app.sees(f"≤{served.logprob:.2f}")
        await app.press("up", "d")
        await app.sees("without 1 unscored")
