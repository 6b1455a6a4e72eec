"""Models with an encoder, in the commands and in the app."""

import math

import numpy as np
import pytest

from glasschat.engine import attention_map, load, load_encoder
from glasschat.tui.screens.encoder import EncoderScreen
from glasschat.tui.text import percent
from tests.support import encoders
from tests.support.app import running
from tests.support.engine import InProcessEngine

MASKED = "the [MASK] sat on a [MASK]"
SOURCE = "the cat sat"
SHORT = {"ban": ("#1",), "max_tokens": 5, "engine": InProcessEngine}


def test_fill_prints_each_mask(cli, with_encoder):
    folder = with_encoder("bert")
    blanks = load_encoder(folder).fill(MASKED, top=3)
    assert cli("fill", "-m", folder, MASKED, "--top", 3, "--json").lines == [
        {"position": at, "top": [{"id": c.id, "text": c.text, "logprob": c.logprob} for c in top]}
        for at, top in blanks
    ]
    shown = cli("fill", "-m", folder, stdin=MASKED.encode()).out
    assert all(percent(math.exp(blank.top[0].logprob)) in shown for blank in blanks)


def test_classify_prints_each_label_as_text(cli, with_encoder):
    folder = with_encoder("distilbert-labels")
    labels = load_encoder(folder).classify(SOURCE)
    assert cli("classify", "-m", folder, SOURCE, "--json").lines == [x._asdict() for x in labels]
    assert "[bold]cross" in cli("classify", "-m", folder, SOURCE).out


@pytest.mark.parametrize("kind", ["encoder", "decoder", "cross"])
def test_the_attention_command_names_its_rows_and_columns(cli, with_encoder, kind):
    folder = with_encoder("t5")
    command = "inspect", "attention", "-m", folder, SOURCE, "--kind", kind, "--head", "1.2"
    (line,) = cli(*command, "--json").lines
    source = [line["id"] for line in cli("tokenize", "-m", folder, SOURCE, "--json").lines]
    reply = [0] if kind == "encoder" else line["ids"]
    _, attention = encoders.outputs(encoders.reference(folder), source, reply)
    assert line["key_ids"] == (reply if kind == "decoder" else source)
    assert np.allclose(line["weights"], attention[kind][1, 2], atol=1e-3)
    assert "Strongest" in cli(*command, "--span", "0:1").out


@pytest.mark.parametrize("variant", ["t5", "bert"])
@pytest.mark.parametrize(
    ("view", "shown"),
    [
        (["model"], "an encoder"),
        (["neighbours", "cat"], "Nearest tokens"),
        (["drift", "bank", "the bank of", "the bank raised"], "change it too"),
    ],
)
def test_other_views_take_both_kinds(cli, with_encoder, variant, view, shown):
    assert shown in cli("inspect", *view, "-m", with_encoder(variant)).out


def test_a_decoder_says_why_later_words_change_nothing(cli, folder):
    shown = cli("inspect", "drift", "cat", "the cat sat", "the cat ran", "-m", folder).out
    assert "Words after “cat” cannot change it" in shown


@pytest.mark.parametrize(
    ("variant", "command", "advice"),
    [
        ("bert", ["generate"], "Use `fill`"),
        ("bert", ["classify"], "Use `fill`"),
        ("bert", ["fill"], "Write [MASK]"),
        ("bert", ["inspect", "attention", "--kind", "cross"], "only kind is encoder"),
        ("bert", ["inspect", "attention", "--off", "0.1"], "Use `fill`"),
        ("bert", ["fill", "--precision", "q8"], "Use --precision exact"),
        ("bert-labels", ["fill"], "Use `classify`"),
        ("bert-labels", ["score"], "Use `classify`"),
        ("t5", ["fill"], "Use `generate`"),
        ("t5", ["score"], "Use `generate`"),
        ("t5", ["inspect", "why"], "Use `generate`"),
        ("t5", ["generate", "--off", "0.1"], "with no edits"),
        (None, ["classify"], "use `generate`"),
        (None, ["inspect", "attention", "--kind", "cross"], "use `generate`"),
    ],
)
def test_a_command_that_does_not_suit_says_which_does(
    cli, with_encoder, folder, variant, command, advice
):
    result = cli(*command, SOURCE, "-m", with_encoder(variant) if variant else folder)
    assert (result.status, result.out) == (2, "")
    assert advice in result.err


async def test_t5_chats_branches_and_shows_its_three_attentions(with_encoder):
    folder = with_encoder("t5")
    model = load(folder)
    async with running(folder, **SHORT) as app:
        await app.sees("one message at a time")
        await app.send("a dog")
        await app.send(SOURCE)
        alone = model.generate(SOURCE, ban=["#1"], max_tokens=5)
        first = [step.id for step in alone]
        assert list(app.leaf.ids) == first

        await app.press("f3")
        for key, kind in (("1", "cross"), ("2", "encoder"), ("3", "decoder")):
            weights = attention_map(model, alone.prompt_ids + first[:-1], kind, "1.0").weights
            await app.press(key, "g")
            await app.answer("1.0")
            await app.press("end", *["right", "down"] * 6, "left")
            await app.sees(f": {percent(float(weights[-1, -2]))}")
        await app.press("2", "l")
        await app.sees("layer 2")  # the encoder has one more
        await app.press("g")
        await app.answer("2.1")
        await app.sees("‹layer 2› ‹head 1›")
        await app.press("1")
        await app.sees("There is no layer 2")
        await app.press("g")
        await app.answer("2.0")
        await app.sees("Layers run from 0 to 1")

        await app.press("escape", "ctrl+t", "home", "right", "down", "enter", "r")
        assert app.leaf.ids[0] == first[0]
        assert app.leaf.ids[1] != first[1]
        assert len(app.leaf.siblings) == 2


async def test_no_key_of_step_mode_fails_on_t5(with_encoder):
    async with running(with_encoder("flan"), **SHORT) as app:
        await app.send(SOURCE)
        await app.press("ctrl+t")
        for move in ("left", "comma"):  # in the reply, and then in the message
            await app.press(move)
            for key in "wic":
                await app.press(key)
                assert "✗" not in app.text, (move, key)
                await app.press("escape")
        await app.press("escape")
        await app.send("/off 0.1")
        await app.sees("is an encoder-decoder")


async def test_the_candidates_follow_the_typing_and_outlast_the_model(with_encoder, folder):
    def best(variant, text):
        candidate = load_encoder(with_encoder(variant)).fill(text)[0].top[0]
        return percent(math.exp(candidate.logprob))

    async def choose(model):
        await app.press("ctrl+l")
        await app.answer(str(model))

    async with running(with_encoder("bert"), engine=InProcessEngine) as app:
        await app.until(lambda: isinstance(app.app.screen, EncoderScreen))
        app.app.focused.clear()
        await app.type("the dog ")
        await app.sees("Press tab to put [MASK]")
        await app.press("tab")
        await app.sees(best("bert", "the dog [MASK]"))
        await app.press("f3")
        await app.sees("before it and after it")
        await app.press("escape")
        await app.sees("esc models")
        await app.press("escape")
        await app.sees("Filter, or type a Hugging Face id")
        await app.press("escape")

        await choose(with_encoder("roberta"))
        await app.sees(best("roberta", "the dog <mask>"))
        await app.type("a" * 200)
        await app.sees("has 211 tokens, and this model reads at most 158")
        assert "%" not in app.text

        await choose(folder)
        await app.send("hello")
        assert app.leaf.ids
        assert not app.conversation.raw


async def test_labels_follow_the_typing(with_encoder):
    folder = with_encoder("bert-labels")
    async with running(folder, size=(80, 24), launch={"tour": SOURCE}) as app:
        await app.sees("[bold]cross")
        app.app.focused.clear()
        await app.type(SOURCE)
        for _, probability in load_encoder(folder).classify(SOURCE):
            await app.sees(percent(probability))
        app.burst("ctrl+c")
        await app.until(lambda: app.app.return_code == 130)
