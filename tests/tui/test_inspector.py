"""The inspector at any speed and size, and by mouse."""

import random
from contextlib import asynccontextmanager
from dataclasses import replace

import psutil
from textual import events

from glasschat.tui.screens.inspector.screen import InspectorScreen
from glasschat.tui.session.inspection import Passage
from tests.support.app import running

KEYS = [*"y123456789kslLhHfoOc", "tab", "shift+tab", "left", "right", "space", "backspace", "down"]
VIEW_KEYS = "y123456789ksd"
IN_SEVERAL_VIEWS = ("view", "export", "go to", "clear", "token")  # named where there is room


@asynccontextmanager
async def touring(folder, size=(80, 24)):
    async with running(folder, size=size, launch={"tour": "the cat sat on the blue table"}) as app:
        await app.sees("We follow")
        yield app


def burst(app, *keys):
    for key in keys:
        app.app.post_message(events.Key(key, key if len(key) == 1 else None))


async def click_on(app, text, right=0):
    rows = enumerate(app.text.splitlines())
    row, line = next((row, line) for row, line in rows if text in line)
    await app.pilot.click(offset=(line.index(text) + right, row))
    await app.settle()


def reopen(app, inspector):
    state = inspector.state
    again = InspectorScreen(app.engine, Passage(state.tokens, state.position, state.steps))
    app.app.push_screen(again)
    return again


async def test_a_burst_of_keys_leaves_what_slow_keys_leave(folder):
    keys = ["5", "tab", *random.Random(0).choices(KEYS, k=12), "2", "tab", "l"]
    async with touring(folder) as app:
        tour = app.app.screen
        slow = reopen(app, tour)
        await app.settle()
        await app.press(*keys)
        picture = app.text
        fast = reopen(app, tour)
        burst(app, *keys)  # before its first paint
        await app.sees(" ".join(picture.split()))
        assert fast.state == slow.state


async def test_a_click_chooses_what_is_drawn_there(folder):
    async with touring(folder) as app:
        inspector = app.app.screen
        start = inspector.state
        await click_on(app, "○", right=2)
        await app.sees("3 of 21: embedding")
        await click_on(app, "4 Heads")
        await app.sees("induction")
        layers = next(line for line in app.text.splitlines() if line.split()[:1] == ["layer"])
        await click_on(app, "head 0", right=layers.index("2") - 1)
        await app.sees("head 2.0: P")
        await click_on(app, "›")
        await click_on(app, "3 Matrix")
        await app.sees("query")
        await click_on(app, "·sat 2 ", right=8)
        await app.sees("query “·sat” at 2 → “the” at 0")
        assert inspector.state == replace(start, view=3, stop=2, layer=3, head=0, query=2, source=0)
        await click_on(app, "2 Attend")
        await app.sees("Top sources")
        await app.pilot.click(offset=(2, 4))
        await app.sees("position 0")


async def test_every_view_fits_80_columns_and_survives_any_size_and_click(folder):
    rng = random.Random(0)
    async with touring(folder) as app:
        for view in VIEW_KEYS:
            await app.press(view)
            shown = [b.binding for b in app.app.active_bindings.values() if b.binding.show]
            for binding in (b for b in shown if b.description not in IN_SEVERAL_VIEWS):
                await app.sees(f"{app.app.get_key_display(binding)} {binding.description}")
        for width, height in ((20, 5), (45, 14)):
            await app.pilot.resize_terminal(width, height)
            for view in VIEW_KEYS:
                burst(app, view)
                await app.pilot.click(offset=(rng.randrange(width), rng.randrange(height - 1)))
        await app.pilot.resize_terminal(80, 24)
        await app.press("9")
        await app.sees("parameters")


async def test_the_matrix_follows_a_resize(folder):
    async with touring(folder, size=(80, 13)) as app:
        await app.press("3")
        await app.sees("earlier")
        await app.pilot.resize_terminal(80, 40)
        await app.sees("the 0 ")
        assert "earlier" not in app.text


async def test_closing_while_it_fetches(folder):
    async with touring(folder) as app:
        tour = app.app.screen
        for view in "2357":
            reopen(app, tour)
            burst(app, view, "left", "escape")
            await app.sees("We follow")
        await app.press("space")
        await app.sees("2 of 21")


async def test_an_engine_that_dies_is_told_of_and_leaves_no_old_numbers(folder):
    async with touring(folder) as app:
        await app.press("2")
        await app.sees("Top sources")
        engine = psutil.Process(app.engine.client.process.pid)
        engine.suspend()
        await app.pilot.press("l")
        engine.kill()
        await app.sees("✗")
        assert "Top sources" not in app.text
        await app.press("9")
        await app.sees("parameters")


async def test_leaving_a_dialog_changes_nothing(folder):
    async with touring(folder) as app:
        await app.press("8", "enter")
        await app.answer("cat")
        await app.press("enter", "escape")
        await app.sees("Nearest tokens")
        await app.press("2", "g")
        await app.answer("2, 1")
        await app.press("g", "escape")
        await app.sees("‹layer 2› ‹head 1›")


async def test_a_hybrid_with_experts_in_every_view(checkpoints):
    async with touring(checkpoints("qwen3.5-moe")) as app:
        await app.press("0")
        await app.sees("the router's share")
        assert "0 Experts" in app.text
        await app.press("l")
        await app.sees("used")
        await app.sees("Position ")
        for view in "23":
            await app.press(view)
            await app.sees("Layer 0 is recurrent")
        await app.press("4")
        await app.sees("The other layers are recurrent")
        await app.press("2", "L")
        await app.sees("layers with attention")
        await app.press("7", "l", "h", "o")
        await app.sees("layer 0 off")
        await app.press("6")
        await app.sees("DeltaNet")
        await app.press("9")
        await app.sees("for each snapshot")


async def test_a_model_without_experts_has_no_such_view(folder):
    async with touring(folder) as app:
        await app.press("9", "0")
        await app.sees("The architecture")
        assert "Experts" not in app.text
