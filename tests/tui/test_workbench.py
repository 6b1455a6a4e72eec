"""Step mode, branching, the sampler's page and the inspector."""

import math
import re

import pytest
import torch

from glasschat.engine import Message
from tests.support import tiny
from tests.support.app import running

SHORT = {"max_tokens": 10, "seed": 1, "ban": ["<|im_end|>"]}
PROMPT = [Message("user", "the cat")]


@pytest.fixture
def open_chat(folder):
    return lambda **flags: running(folder, size=(120, 40), **SHORT | flags)


async def test_step_pick_type_undo_and_resume_follow_the_engine(open_chat, model):
    expected = model.generate(PROMPT, **SHORT | {"max_tokens": 99})
    async with open_chat() as app:
        await app.type("the cat")
        await app.press("ctrl+t")
        await app.sees("Next token, paused")
        assert (app.leaf.ids, app.state.step) == ([], expected.peek())
        app.burst("space", "space", "space", "backspace", "3")  # faster than the engine
        await app.settle()
        expected.advance(), expected.advance(), expected.advance(expected.peek().top[2].id)
        assert app.state.step == expected.peek()
        await app.press("t")
        await app.answer(" dog")
        expected.advance(*model.tokenizer.encode(" dog"))
        await app.sees("»dog")
        await app.press("r")
        assert app.leaf.text == expected.text + "".join(expected.advance().text for _ in range(10))
        assert not app.state.stepping


async def test_picking_an_earlier_token_branches_and_loses_nothing(open_chat):
    async with open_chat() as app:
        await app.send("the cat")
        first = app.leaf
        await app.press("ctrl+t", "home", "right", "right", "right")
        await app.sees("Token 4 of 10")
        row = next(row for row, c in app.main.panel.rows.items() if c.id != first.ids[3])
        picked = app.main.panel.rows[row]
        await app.pilot.click(app.main.panel, offset=(8, row))
        await app.settle()
        second = app.leaf
        assert (second.ids[:4], len(second.ids), len(first.ids)) == (
            [*first.ids[:3], picked.id],
            14,
            10,
        )
        await app.press("d")
        await app.sees("They share 3 tokens")
        await app.press("escape", "b")
        await app.sees(f"{first.logprob:.2f}")
        await app.press("up", "enter")
        assert app.leaf is first
        await app.press("right_square_bracket", "left", "left", "left", "backspace", "backspace")
        assert [len(node.ids) for node in app.leaf.siblings] == [10, 14, 10]


async def test_a_reply_can_be_edited_and_a_refused_edit_is_given_back(open_chat):
    async with open_chat() as app:
        await app.send("the cat")
        await app.press("ctrl+t", "e")
        await app.answer("1" * 30)  # more than the token limit
        assert (app.leaf.text, len(app.leaf.siblings)) == ("1" * 30, 2)
        app.session.tuner.replace({**app.state.changes, "regex": "[a-z]+"})
        await app.press("ctrl+t", "e")
        await app.answer("22")
        assert app.typed == "22"


async def test_slow_motion_and_running_until_unsure(open_chat):
    async with open_chat(max_tokens=500, temperature=0) as app:
        await app.type("the cat")
        await app.press("ctrl+t", "greater_than_sign", "greater_than_sign")
        app.burst("s")
        await app.sees("Playing, 8/s")
        await app.until(lambda: len(app.leaf.ids) >= 3)
        await app.press("space", "U")
        paused_at = len(app.leaf.ids)
        await app.answer("5%")
        await app.press("u")
        assert math.exp(app.state.step.top[0].logprob) < 0.05
        assert all(
            math.exp(step.top[0].logprob) >= 0.05 for step in app.leaf.steps[paused_at + 1 :]
        )


async def test_the_whole_vocabulary_can_be_searched_and_scrolled(open_chat, model):
    async with open_chat() as app:
        await app.type("the cat")
        await app.press("ctrl+t", "l")
        assert app.text.count("↳") == 5
        await app.press("slash", *["pagedown"] * 4, "enter")
        assert app.leaf.steps[0].rank > 100
        await app.press("slash")
        await app.answer("DOG")
        assert app.leaf.ids[1:] == model.tokenizer.encode(" dog")


async def test_looking_back_scores_the_prompt_and_finds_surprises(open_chat, model):
    async with open_chat() as app:
        await app.send("the cat")
        await app.press("ctrl+t", "home", "n", "v")
        assert math.exp(app.state.step.logprob) < 0.2
        await app.sees("entropy <1")
        await app.press("comma")
        scored = list(model.score(model.generate(PROMPT).prompt_ids, top=20))
        assert [step.text for step in app.state.steps_of(app.state.node)] == ["the", " cat"]
        assert app.state.step == next(step for step in scored if step.text == " cat")
        await app.click("the cat")
        await app.sees("Token 1 of 2")
        await app.press("i")
        await app.sees("“↵” followed by “the”")


async def test_an_imported_reply_is_scored_as_its_own_text(open_chat, cli):
    chat = b'[{"role": "user", "content": "hi"}, {"role": "assistant", "content": "the cat"}]'
    cli("history", "import", "-", stdin=chat)
    async with open_chat(launch={"resume": True}) as app:
        await app.press("ctrl+t")
        assert [step.text for step in app.state.steps_of(app.leaf)] == ["the", " cat"]


async def test_settings_redraw_the_stages_and_a_bad_one_changes_nothing(open_chat):
    async with open_chat() as app:
        await app.type("the cat")
        await app.press("ctrl+t", "ctrl+s", "down", "1")
        await app.sees("✗ cut")
        await app.press("up", "5", "0", "0")
        await app.sees("temperature must be a number from 0 to 100")
        app.app.screen._fields["regex"].focus()
        await app.press("left_parenthesis")
        await app.sees("regex cannot be used")
        await app.press("backspace", "7", "escape")
        assert (app.state.sampling.temperature, app.state.sampling.top_k) == (0.7, 1)
        await app.sees("constr.")
        await app.press("2" if app.state.step.rank != 2 else "3")
        await app.sees("would break the constraint")
        await app.press("r")
        assert (app.leaf.text, len(app.leaf.siblings)) == ("7", 1)
        await app.press("ctrl+s", "f2", "enter", "escape")
        assert app.state.sampling.temperature == 0


async def test_comparing_two_prompts(open_chat, model):
    async with open_chat() as app:
        await app.type("the cat")
        await app.press("ctrl+t", "c")
        await app.sees("KL divergence 0.0000")
        await app.type(" sat")
        p, q = (
            {c.id: c.logprob for c in model.generate([Message("user", t)], top=400).peek().top}
            for t in ("the cat", "the cat sat")
        )
        await app.sees(f"KL divergence {sum(math.exp(p[i]) * (p[i] - q[i]) for i in p):.3f}"[:-1])


async def test_every_view_of_the_inspector(open_chat):
    async with open_chat() as app:
        await app.send("the cat")
        await app.press("ctrl+t", "left", "left", "i", "2", "g")
        await app.answer("9 1")
        await app.sees("Layers run from 0 to 3")
        expected = [
            "1 of 21: the model",
            "Top sources",
            "query",
            "induction",
            "rank (log scale)",
            "pushed it up",
            "Nothing is changed",
            "lizard",
            "parameters",
        ]
        for key, text in zip("123456789", expected, strict=True):
            await app.press(key)
            await app.sees(text)
        await app.press("7", "l", "h", "o", "x", "enter")
        await app.sees("head 0.0 off")
        await app.sees("KL divergence")
        for words, text in (
            ("cat - dog", "cosine"),
            ("cat, dog, zebra", "zebra is"),
            ("cat | a cat | the cat", "layer 3"),
        ):
            await app.press("8", "enter")
            await app.answer(words)
            await app.sees(text)
        await app.press("1", *["space"] * 17)
        await app.sees(f"It was {app.leaf.steps[8].draw.value:.2f}")


async def test_the_tour_tells_only_what_the_model_gave(folder, model):
    async with running(folder, launch={"tour": "the blue table"}) as app:
        await app.sees("We follow “·table”")
        await app.press(*["space"] * 16)
        await app.sees(f"at {math.exp(model.generate('the blue table').peek().top[0].logprob):.1%}")


async def test_the_matrix_draws_true_weights_until_asked_otherwise(folder, model):
    ids = model.document("the blue table")
    weights = tiny.reference(folder)(torch.tensor([ids]), output_attentions=True).attentions
    row = weights[0][0, 0, -1].tolist()
    async with running(folder, launch={"tour": "the blue table"}) as app:
        await app.sees("We follow")
        await app.press("3", "l", "h")
        cells = re.search(rf"·table +{len(ids) - 1} (.*)", app.text)[1]
        assert re.findall(r"\d+%", cells) == [f"{weight:.0%}" for weight in row]
        await app.press("left", "left")
        await app.sees(f"at {len(ids) - 2}: {row[-2]:.1%}")
        await app.sees("of the query's attention")
        await app.press("f")
        await app.sees("of what the first token leaves over")
        await app.press("6")
        await app.sees("over the mean logit")


async def test_comparing_keeps_a_last_reply_finished(open_chat):
    async with open_chat() as app:
        await app.send("the cat")
        app.leaf.vocabulary = "another"
        await app.press("ctrl+t", "c")
        (*_, last) = app.app.screen._place("changed").prompt
        assert last == Message("assistant", "changed", finished=True)
