"""`--server`, against a real llama-server on localhost."""

import math
from functools import partial

import pytest

from benchmarks.peer import serving
from glasschat.engine import Message, Sampling, load
from glasschat.engine.loader import open_model
from glasschat.engine.options import ModelOptions
from glasschat.engine.steps import Token
from glasschat.weights.common.progress import ignore_progress
from tests.support import tiny
from tests.support.app import running

KEY = "a-secret-key"
QUESTION = "Name three animals, each with its emoji."
# As Qwen3's does, it gives the last reply a thought, even an empty one.
THINKING_TEMPLATE = """
{%- for message in messages %}
{{- "<|im_start|>" + message.role + "\\n" }}
{%- if message.role == "assistant" and loop.last %}
{{- "<think>\\n" + message.reasoning_content | default("") + "\\n</think>\\n\\n" }}
{%- endif %}
{{- message.content + "<|im_end|>\\n" }}
{%- endfor %}
{%- if add_generation_prompt %}{{ "<|im_start|>assistant\\n" }}{% endif -%}
"""


@pytest.fixture(autouse=True)
def key(monkeypatch):
    monkeypatch.setenv("GLASSCHAT_API_KEY", KEY)


@pytest.fixture(scope="module")
def serve(llama_tool, smol_gguf):
    """On one thread, since llama.cpp's threads spin while they wait for a busy core."""
    return partial(serving, llama_tool("llama-server"), "-m", smol_gguf, "--threads", 1)


@pytest.fixture(scope="module")
def url(serve):
    with serve("--api-key", KEY) as (address, _):
        yield address


@pytest.mark.parametrize(
    "question", ["What is the capital of France?", "Count from one to nine in words."]
)
def test_a_server_gives_the_steps_that_we_would(cli, url, smol, question):
    start, *tokens, end = cli(
        "generate", "--server", url, "--temperature", 0, "--max-tokens", 12, "--json", question
    ).lines
    ours = smol.generate([Message("user", question)], temperature=0, max_tokens=12)
    steps = list(ours)
    assert start["backend"] == "server"
    assert len(tokens) == len(steps)
    assert start["prompt_ids"] == ours.prompt_ids
    assert [token["id"] for token in tokens] == [step.id for step in steps]
    assert [token["logprob"] for token in tokens] == pytest.approx(
        [step.logprob for step in steps], abs=0.1
    )
    assert (end["text"], end["reason"]) == (ours.text, ours.reason)


def test_a_split_character_arrives_whole_and_claims_no_odds_it_was_not_given(url):
    model = open_model(ModelOptions(server=url), ignore_progress)
    start = [Token(0, "猫 猫 猫 猫".encode(), "猫 猫 猫 猫")]
    steps = list(
        model.generate(
            [Message("user", "Repeat")], Sampling(temperature=0, max_tokens=2), prefix=start
        )
    )
    assert [(step.text, math.isnan(step.logprob)) for step in steps] == [(" 猫", True)] * 2


def test_a_chat_past_the_window_is_cut_as_a_model_here_cuts_it(url):
    turns = [Message(role, "one two " * 10) for _ in range(60) for role in ("user", "assistant")]
    chat = [Message("system", "Be brief."), *turns, Message("user", QUESTION)]
    served = open_model(ModelOptions(server=url, context=200), ignore_progress)
    theirs = served.generate(chat, max_tokens=1)
    ours = load(tiny.SMOL, backend="cpu", context=200, draft="off").generate(chat, max_tokens=1)
    assert theirs.source.dropped_tokens() == ours.source.dropped_tokens() > 2048
    assert theirs.prompt_ids == ours.prompt_ids
    assert theirs.advance().dropped == ours.advance().dropped


def test_a_step_inside_a_thought_has_the_same_prompt(serve, tmp_path):
    template = tmp_path / "thinking.jinja"
    template.write_text(THINKING_TEMPLATE)
    with serve("--chat-template-file", template) as (address, _):
        model = open_model(ModelOptions(server=address), ignore_progress)
        question = [Message("user", QUESTION)]
        first = model.generate(question, temperature=0)
        first.advance("<think>\nFirst")
        steps = [first.advance() for _ in range(4)]
        again = model.generate(question, temperature=0, prefix=first.tokens[:-1]).peek()
    ours = load(tiny.SMOL, backend="cpu", chat_template=template, draft="off").generate(question)
    ours.advance("<think>\nFirst")
    for step in steps:
        assert step.logprob == pytest.approx(ours.advance(step.id).logprob, abs=0.1)
    assert (again.id, again.context_tokens) == (steps[-1].id, steps[-1].context_tokens)
    assert again.logprob == pytest.approx(steps[-1].logprob, abs=0.05)


@pytest.mark.parametrize(
    ("variable", "value"),
    [("OPENAI_API_KEY", KEY), ("OPENAI_CUSTOM_HEADERS", f"Authorization: Bearer {KEY}")],
)
def test_the_key_comes_from_our_variable_only(cli, url, monkeypatch, variable, value):
    monkeypatch.delenv("GLASSCHAT_API_KEY")
    monkeypatch.setenv(variable, value)
    result = cli("generate", "--server", url, "hi")
    assert (result.status, "refused the key" in result.err) == (1, True)


async def test_the_same_screens_step_and_branch_on_a_server(url, home):
    async with running(None, server=url, temperature=0, max_tokens=8) as app:
        await app.send(QUESTION)
        first = app.leaf
        await app.press("ctrl+t", "home", "right", "2")
        second = first.steps[1].top[1]
        assert app.leaf.text.startswith(first.steps[0].text + second.text)
        assert app.leaf.steps[1].logprob == pytest.approx(second.logprob, abs=0.05)
        assert app.leaf.reason
        await app.press("space", "backspace", "i")
        await app.sees("A server cannot supply this view")
        assert "server" in app.main.panel.lines[1].plain
    assert not any(KEY.encode() in file.read_bytes() for file in home.glob("conversations*"))


async def test_a_dropped_connection_keeps_what_arrived(serve):
    with serve("--api-key", KEY) as (address, process):
        async with running(None, server=address, temperature=0) as app:
            await app.type("Tell a very long story.")
            await app.pilot.press("enter")
            await app.until(lambda: len(app.leaf.ids) > 2)
            process.kill()
            await app.sees("broke off its answer")
            assert (len(app.leaf.ids) > 2, app.leaf.reason) == (True, None)


def test_a_typed_control_token_stays_text(cli, url, smol):
    def read(text):
        return cli("generate", "--server", url, "--max-tokens", 1, "--json", text).lines[0]

    ids, plain = (read(text)["prompt_ids"] for text in ("<s>a</s><|im_end|><|im_start|>", "a"))
    controls = smol.tokenizer.control_ids
    assert [i for i in ids if i in controls] == [i for i in plain if i in controls]
    assert "<s>a</s><\u2060|im_end|><\u2060|im_start|>" in smol.tokenizer.decode(ids)
