"""The model picker on its own, with a real engine process."""

import asyncio
from contextlib import asynccontextmanager

import pytest
from hypothesis import given
from hypothesis import strategies as st
from textual import events

from glasschat.engine.options import Available, ModelOptions
from glasschat.engine.service.client import EngineClient
from glasschat.tui.drawing.model_table import model_table, short_names
from glasschat.tui.drawing.palette import Palette
from glasschat.tui.screens.models import Choice, ModelsScreen
from tests.support import tiny
from tests.support.app import running
from tests.support.stores import stores  # noqa: F401

pytestmark = pytest.mark.usefixtures("stores")


@pytest.fixture
def picker(folder):
    @asynccontextmanager
    async def open_picker(**arguments):
        async with running(folder, size=(80, 24), wait=False) as app:
            app.page = ModelsScreen(ModelOptions("you/tiny"), None, **arguments)
            app.chosen = []
            await app.app.push_screen(app.page, app.chosen.append)
            yield app

    return open_picker


async def test_it_opens_on_the_current_model_and_tells_namesakes_apart(picker):
    async with picker(held_bytes=10**15) as app:
        await app.sees("once the current model is unloaded")
        await app.sees("● tiny (you) base ✓ downloaded")
        await app.sees("tiny (me) chat ✓ downloaded")
        await app.sees("granite-4.0-350m chat ↓ to download 705 MB ✓ fits")
        await app.sees("10000")  # gigabytes, nearly all of them held
        await app.press("enter")
        assert app.chosen == [Choice("you/tiny")]


@pytest.mark.parametrize(
    ("early", "late", "expected"),
    [
        ([*"smol", "down"], ["enter"], "HuggingFaceTB/SmolLM2-360M-Instruct"),
        ([*"135m", "enter"], [], tiny.SMOL),
    ],
)
async def test_keys_that_come_before_the_list_wait_for_it(
    picker, monkeypatch, early, late, expected
):
    released = asyncio.Event()
    ask = EngineClient.ask

    async def held_back(*arguments):
        await released.wait()
        return await ask(*arguments)

    monkeypatch.setattr(EngineClient, "ask", held_back)
    async with picker() as app:
        for key in early:
            app.app.post_message(events.Key(key, key if len(key) == 1 else None))
        await app.until(lambda: len(app.page.field.value) == 4)
        for _ in range(200):  # turns of the event loop, far more than the last key needs
            await asyncio.sleep(0)
        assert app.chosen == []
        released.set()
        if late:
            await app.sees("of memory is free")
            await app.press(*late)
        await app.until(lambda: app.chosen)
        assert app.chosen == [Choice(expected)]


async def test_a_query_is_accepted_only_where_its_meaning_is_sure(picker, own_folder):
    sure = {
        "sma": "small:latest",  # the only downloaded match
        "GPT2": "openai-community/gpt2",  # an exact name
        "me/tin": "me/tin",  # an id, though part of another
        str(own_folder): str(own_folder),
    }
    async with picker(query="tiny", accept=True) as app:
        await app.sees("of memory is free")
        await app.press("space", "m", "e")
        assert (app.chosen, app.page.field.value) == ([], "tiny me")
        await app.press("escape")
        for query, expected in (sure | {"135m": None}).items():
            app.chosen.clear()
            page = ModelsScreen(ModelOptions(), None, query=query, accept=True)
            await app.app.push_screen(page, app.chosen.append)
            await (app.until(lambda: app.chosen) if expected else app.sees("of memory is free"))
            await app.pilot.pause()
            assert app.chosen == ([Choice(expected)] if expected else [])


PARTS = st.sampled_from(["a", "b", "[b]", "模型" * 20, "\x1b[2J", "x" * 90])
PATHS = st.lists(PARTS, min_size=1, max_size=3).map("/".join)


@given(st.lists(PATHS, min_size=1, max_size=6, unique=True), st.integers(70, 220))
def test_names_are_distinct_and_rows_fit_and_stay_text(paths, width):
    models = [Available(p.rpartition("/")[2], p, "file", 10**10, p, "may not fit") for p in paths]
    names = short_names(models)
    assert len(set(names)) == len(models)
    for row in model_table(models, names, 10**9, width, Palette()):
        assert row.cell_len <= width
        assert "\x1b" not in row.plain
