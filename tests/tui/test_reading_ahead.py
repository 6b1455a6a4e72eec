"""The engine reads the chat, and what is being typed, before Enter is pressed."""

import asyncio

import pytest

from glasschat.engine import Sampling
from glasschat.engine.options import ModelOptions
from glasschat.engine.service.client import EngineClient
from glasschat.engine.service.requests import CountTokens, Load, Place, ReadAhead
from glasschat.tui.session import reading_ahead
from tests.support.app import WORDY, screenless
from tests.support.servers import Llama, mocked
from tests.support.waiting import HANG_SECONDS, eventually


@pytest.fixture(autouse=True)
def no_pause(monkeypatch):
    monkeypatch.setattr(reading_ahead, "PAUSE_SECONDS", 0)


async def type_and_wait(chat, text):
    chat.session.drafter.set_text(text)
    await chat.until(lambda: not chat.session.reader.running)


def cache_of(chat):
    return chat.engine.client._handlers._model.cache


async def test_in_a_reopened_chat_enter_finds_the_first_token_ready(folder):
    async with screenless(folder, **WORDY) as chat:
        await type_and_wait(chat, "tell me about the cat and the dog")
        await chat.do(chat.session.sender.send)
        cache_of(chat).crop(0)  # as in a new process
    async with screenless(folder, {"resume": True}, **WORDY) as chat:
        await chat.until(lambda: not chat.session.reader.running)
        cache = cache_of(chat)
        assert len(cache.ids) > len(chat.leaf.ids) > 0
        await type_and_wait(chat, "and then?")
        before = cache.computed
        await chat.do(chat.session.sender.send, paused=True)
        assert (cache.computed, chat.state.step.context_tokens) == (before, len(cache.ids))


async def test_a_reply_stays_in_the_cache_until_a_message_is_begun(folder):
    async with screenless(folder, **WORDY) as chat:
        await type_and_wait(chat, "hello")
        await chat.do(chat.session.sender.send)
        before = cache_of(chat).computed
        await type_and_wait(chat, "/inspect")
        assert cache_of(chat).computed == before
        await type_and_wait(chat, "go on")
        assert cache_of(chat).computed > before


async def test_a_message_that_cannot_be_read_is_not_complained_of_until_it_is_sent(folder):
    async with screenless(folder, context=64, **WORDY) as chat:
        await type_and_wait(chat, "far too long " * 100)
        assert chat.text == ""
        await chat.do(chat.session.sender.send)
        assert "context window holds 64" in chat.text


async def test_a_server_gets_nothing_that_has_not_been_sent():
    with mocked(Llama()) as mock:
        async with screenless(None, server=mock.url) as chat:
            chat.session.drafter.set_text("second thoughts")
            assert not chat.session.reader.running
            await chat.settle()
            assert "second thoughts" not in repr(mock.requests)


async def test_any_request_ends_the_reading(folder, tmp_path, monkeypatch):
    """Here the reading would otherwise never end."""
    begun = tmp_path / "begun"
    (tmp_path / "sitecustomize.py").write_text(
        "import itertools, os\nfrom glasschat.engine.cache import Cache\n"
        f"Cache.read_gradually = lambda *_: os.mkdir({str(begun)!r}) or itertools.repeat(None)\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    client = EngineClient()

    async def read():
        return [event async for event in client.stream(ReadAhead(Place("the cat", Sampling())))]

    try:
        await client.ask(Load(ModelOptions(folder)))
        reading = asyncio.create_task(read())
        await eventually(begun.exists)
        assert not reading.done()
        async with asyncio.timeout(HANG_SECONDS):
            assert await client.ask(CountTokens("a")) > 0
            assert await reading == []
    finally:
        client.close()
