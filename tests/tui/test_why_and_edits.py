"""Asking why, sweeping, sampling and editing, in the app."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from glasschat.engine import Inspector, Message, ModelEdits
from glasschat.tui.drawing.heat import signed
from glasschat.tui.screens.inspector.questions import rewording
from glasschat.tui.text import percent, quoted_token
from tests.support.app import running, screenless
from tests.support.engine import InProcessEngine

SHORT = {"max_tokens": 6, "seed": 1, "ban": ["<|im_end|>"]}
PROMPT = [Message("user", "the cat")]


@pytest.fixture
def open_app(folder):
    return lambda **flags: running(folder, size=(160, 40), engine=InProcessEngine, **SHORT | flags)


def odds(candidate):
    return f"{quoted_token(candidate.piece)} {percent(math.exp(candidate.logprob))}"


async def test_one_key_explains_the_token_at_the_cursor(open_app, model, tmp_path):
    async with open_app() as app:
        await app.send("the cat")
        steps = app.leaf.steps
        for keys, step in ((["f3"], steps[-1]), (["ctrl+t", "home", "i"], steps[0])):
            await app.press(*keys)
            rival = next(candidate for candidate in step.top if candidate.id != step.id)
            await app.sees(f"The model gave {odds(step.chosen)} and {odds(rival)}")
            await app.press("escape")
        await app.press("right", "down")
        picked = app.state.candidate
        await app.press("y")
        await app.sees(f"{odds(steps[1].chosen)} and {odds(picked)}")
        inspector = Inspector(model, [*model.prompt_ids(PROMPT), steps[0].id])
        await app.press("t")
        await app.answer("#7")
        await app.press("6", "g")
        await app.answer("2.3")
        await app.sees(f"head 2.3: {signed(inspector.pushes(7, picked.id).parts['2.3'])}")
        await app.press("5")
        await app.sees(f"lead over {quoted_token(picked.piece)}")
        for _ in range(2):
            await app.press("e")
            await app.answer(str(tmp_path / "lens.svg"))
        await app.sees("exists already")
        assert "probability" in (tmp_path / "lens.svg").read_text()


async def test_text_typed_in_the_raw_editor_is_inspected_swept_and_patched(open_app, model):
    inspector = Inspector(model, "the cat sat on")
    async with open_app(launch={"raw": True}) as app:
        await app.press("tab")
        await app.type("the cat sat on")
        await app.press("f3")
        await app.sees(f"The model gave {odds(inspector.why().pushes.pair.target)}")
        await app.press("s", "left", "left", "down")
        await app.sees(f"head 2.1: {inspector.ablate().values[2, 1]:+.3f} logits")
        await app.press("m", *["down"] * 8, "enter")
        await app.answer("the dog sat on")
        await app.press("up", "up", "up")
        patched = inspector.patch("the dog sat on", over="residual").values
        await app.sees(f"layer 2, “·cat” at 1: {patched[2, 1]:+.3f} recovered")
        await app.press("m", "enter")
        await app.answer("the cat")
        await app.sees("has 4 tokens and the corrupt one 2")
        await app.press("k", "enter", "down", "enter")
        await app.sees(f"head 2.1: {percent(inspector.links()[2, 1, 1])}")
        await app.press("5", "m")
        await app.sees("after the ·cat ·sat ·on")
        await app.press("escape", "left", "left", "f3")
        await app.sees("“·sat” followed by “·on”")
        assert app.conversation.root.children == []


async def test_a_sweep_can_be_paused_and_goes_on_from_there(folder, monkeypatch):
    monkeypatch.setattr("glasschat.engine.service.inspections.REDRAW_SECONDS", 0)
    tour = {"tour": "the cat sat"}
    async with running(folder, launch=tour, engine=InProcessEngine) as app:
        await app.sees("We follow")
        stream, seen = app.engine.client.stream, []

        async def pausing(request, *others):
            async for event in stream(request, *others):
                seen.append(event.done)
                yield event
                if seen == [0, 6]:
                    app.burst("space")
                    await app.until(lambda: False)

        app.engine.client.stream = pausing
        await app.press("s")
        await app.sees("6 of 24 run")
        await app.press("space")
        assert seen == [0, 6, 6, 12, 18, 24]


async def test_any_sample_becomes_a_branch_from_the_cursor(open_app, model):
    async with open_app(temperature=1.5) as app:
        await app.send("the cat")
        first = app.leaf
        await app.press("ctrl+t", "home", "right", "right", "m")
        await app.sees("16 of 16 done")
        await app.press("down", "down", "enter")
        branch = app.leaf
        alone = model.generate(PROMPT, branch.sampling, prefix=first.steps[:2])
        assert branch.steps == first.steps[:2] + list(alone)
        assert (branch.siblings, branch.sampling.seed > 1) == ([first, branch], True)
        await app.send("/samples 3 2")
        await app.sees("3 of 3 done · up to 2 tokens")
        await app.press("tab", "end", "enter")
        assert (len(app.leaf.ids), len(app.leaf.siblings)) == (2, 3)
        await app.send("/samples many")
        await app.sees("as in /samples 32 8")


async def test_a_chat_goes_on_edited_and_is_set_beside_the_unedited_reply(folder, model):
    def steps_by(**edits):
        return list(model.edited(**edits).generate(PROMPT, **SHORT))

    steered = {"off": "1.2", "toward": "a cat", "away": "a dog", "steer_strength": 3}
    async with running(folder, size=(160, 40), off=("1.2",), **SHORT) as app:
        assert "edited: 1.2 off" in app.text.splitlines()[0]
        await app.send("/steer a cat | a dog")
        await app.send("/steer 3")
        await app.send("the cat")
        edited = app.leaf
        assert (edited.steps, edited.edits) == (steps_by(**steered), ModelEdits(**steered))
        await app.press("alt+u")
        await app.sees("unedited and edited")
        assert (app.leaf, edited.siblings[1].steps) == (edited, steps_by())
        await app.press("escape", "alt+u", "escape", "f3", "d")
        assert len(edited.siblings) == 2
        await app.sees("mean KL")
        await app.press("escape")
        await app.send("/system Be a dog.")
        await app.press("alt+u")
        await app.sees("more than the edits would differ")
        await app.do(app.session.tuner.set_system_prompt, "")
        await app.send("/off 9.9")
        await app.sees("There is no part 9.9")
    async with running(None, size=(160, 40), launch={"resume": True}, **SHORT) as app:
        assert app.leaf.edits == app.engine.info.edits == ModelEdits(**steered)
        app.session.drafter.set_text("")
        await app.press("alt+m", "ctrl+r", "ctrl+r")
        assert "edited:" not in app.text.splitlines()[0]
        assert app.leaf.steps == steps_by()
        await app.press("f3", "7", "l", "h", "h", "o", "enter", "alt+m", "down")
        await app.answer("2.mlp=0.5")
        await app.press("ctrl+r")
        assert app.leaf.steps == steps_by(off="0.1", scale="2.mlp=0.5")


async def test_a_reply_holds_the_numbers_of_one_set_of_edits(folder, model):
    """These two have one label, since it names only the first parts."""
    parts = ["0.0", "0.1", "0.2", "0.3"]
    async with screenless(folder, off=(*parts, "1.mlp"), **SHORT) as app:
        session = app.session
        session.drafter.set_text("the cat")
        await app.do(session.sender.send)
        old = app.leaf
        await app.do(session.model_editor.apply, ModelEdits(off=(*parts, "2.mlp")))
        await app.do(session.sender.continue_reply)
        edited = model.edited(off=[*parts, "2.mlp"])
        ids = model.prompt_ids(PROMPT)
        scored = edited.score([*ids, *app.leaf.ids], first=len(ids))
        assert (app.leaf is not old, app.leaf.model) == (True, old.model)
        assert [s.logprob for s in app.leaf.steps] == pytest.approx([s.logprob for s in scored])


async def test_edits_belong_to_their_chat_and_their_model(folder, checkpoints, tmp_path, model):
    model.steering_vector("cat", "dog").save(vector := tmp_path / "v.gguf")
    async with screenless(folder, **SHORT) as app:
        session = app.session

        async def chat():
            session.drafter.set_text("the cat")
            await app.do(session.sender.send)
            return app.conversation.id

        plain = await chat()
        await app.do(session.switcher.start_afresh)
        await app.do(session.model_editor.steer, str(vector))
        steered = await chat()
        for name, expected in ((plain, None), (steered, str(vector)), (plain, None)):
            await app.do(session.switcher.open_stored, name)
            assert app.engine.info.edits.steer == expected
        vector.unlink()
        await app.do(session.switcher.open_stored, steered)
        assert ("runs unedited" in app.text, bool(app.engine.info.edits)) == (True, False)
        await app.do(session.model_editor.scale, "1.1=2 1.2=3")
        await app.do(session.model_editor.switch_on, "1.1")
        assert app.engine.info.edits == ModelEdits(scale="1.2=3")
        await app.do(session.models.switch, str(checkpoints("qwen3")))
        assert ("last model's" in app.text, bool(app.engine.info.edits)) == (True, False)


@given(st.lists(st.text("ab ", min_size=1, max_size=3), max_size=6), st.text("ab ", max_size=12))
def test_a_rewording_spells_what_was_typed(labels, typed):
    start, stop, text = rewording(labels, 0, typed)
    assert "".join([*labels[:start], text, *labels[stop:]]) == typed
