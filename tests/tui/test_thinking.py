"""Thoughts in the app and in `generate`, from models that mark them in their own ways."""

import json
from functools import cache

import pytest

from glasschat.tui.conversations.markdown_export import to_markdown
from tests.support import thinkers
from tests.support.app import running
from tests.support.engine import StallingEngine
from tests.support.thinkers import ANALYSIS, ANSWER, THINKERS, THOUGHT

CATS = {"logit_bias": [" cat=100"], "max_tokens": 3}


@pytest.fixture(scope="module")
def place(folder, tmp_path_factory):
    root = tmp_path_factory.mktemp("thinkers")
    return cache(lambda family: thinkers.write(folder, root / family, THINKERS[family]))


def pieces(node):
    return b"".join(step.chosen.piece for step in node.steps).decode()


async def rewrite_reply(app, text):
    await app.press("ctrl+t", "f2")
    await app.answer(text)


async def test_channels_fold_and_stay_folded_with_another_model(place, folder):
    async with running(place("gpt-oss"), **CATS) as app:
        await app.send("Add.")
        await rewrite_reply(app, f"<think>{THOUGHT}</think>{ANSWER}")
        assert pieces(app.leaf) == THINKERS["gpt-oss"].reply
        await app.sees("Thinking, 3 words")
        assert ANSWER in app.text
        assert not any(hidden in app.text for hidden in ("<|", "final", "analysis", THOUGHT))
        assert "<|" not in to_markdown(app.conversation)
        await app.press("f4")
        await app.sees("<|channel|>")
    async with running(folder, launch={"resume": True}) as app:
        await app.sees("Thinking, 3 words")
        assert ANSWER in app.text
        await app.press("f6")
        await app.sees(THOUGHT)


async def test_a_thought_goes_on_after_an_edit_and_a_change_of_model(place):
    async with running(place("gpt-oss"), **CATS) as app:
        await app.send("Add.")
        await rewrite_reply(app, "<think>One")
        await app.press("ctrl+g")
        assert pieces(app.leaf) == f"{ANALYSIS}One cat cat cat"
        await app.sees("Thinking, 4 words")
        await app.send(f"/model {place('ministral')}")
        await app.press("ctrl+g")
        assert pieces(app.leaf) == "[THINK]One" + " cat" * 6
        await app.sees("Thinking, 7 words")
        await app.send("Again.")
        assert app.leaf.text == " cat" * 3


async def test_a_reply_that_begins_inside_a_thought_folds_as_it_streams(place):
    endless = {"logit_bias": ["T=100"], "max_tokens": 100_000}
    async with running(place("qwen3.5"), engine=StallingEngine, **endless) as app:
        await app.type("Add.")
        app.burst("enter")
        await app.until(lambda: app.state.writing and "Thinking, 1 word" in app.text)
        assert "TT" not in app.text
        await app.press("escape")
        await rewrite_reply(app, ANSWER)
        assert pieces(app.leaf) == f"\n</think>\n\n{ANSWER}"
        assert not app.typed


def test_generate_prints_the_usual_tags(place, cli, tmp_path):
    begun = [{"role": "user", "content": "Add."}, {"role": "assistant", "content": "<think>So"}]
    (file := tmp_path / "chat.json").write_text(json.dumps(begun))
    closes = ("--logit-bias", "#399=100", "--max-tokens", 1)  # the last token is [/THINK]
    assert (
        cli("generate", "-m", place("ministral"), "--messages", file, *closes).out == "</think>\n"
    )
    opened = cli(
        "generate", "-m", place("qwen3.5"), "Add.", "--logit-bias", "T=100", "--max-tokens", 2
    )
    assert opened.out == "<think>\nTT\n"
