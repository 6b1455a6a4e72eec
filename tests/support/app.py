"""Drives the app as a person would, through Textual's Pilot."""

import asyncio
import time
from contextlib import asynccontextmanager
from functools import partial
from unittest.mock import patch

from textual import events
from textual.keys import key_to_character

from glasschat.engine.service.client import EngineClient
from glasschat.tui.app import GlassApp
from glasschat.tui.key_parser import KeyParser
from glasschat.tui.launch import Launch
from glasschat.tui.session.session import Session
from glasschat.tui.settings import load_settings
from tests.support.engine import InProcessEngine

# A random model writes whole words this way, and never ends by itself.
WORDY = {"regex": "([a-z]{1,5} ){2000}", "max_tokens": 12}
SHORT_NAMES = {"space": " ", "slash": "/", "minus": "-", "plus": "+"}


def keys_of(typed):
    """The events that the terminal's parser makes of it."""
    return list(KeyParser().feed(typed))


def key_event(key):
    if isinstance(key, events.Key):
        return events.Key(key.key, key.character)
    return events.Key(key, SHORT_NAMES.get(key) or key_to_character(key))


class SessionDriver:
    """Needs no screen."""

    def __init__(self, session):
        self.session = session
        self.state = session.state
        self.engine = session.state.engine

    @property
    def conversation(self):
        return self.state.conversation

    @property
    def leaf(self):
        return self.conversation.leaf

    @property
    def text(self):
        notice = self.state.notifier.notice
        return notice.text if notice else ""

    async def until(self, condition, seconds=60):
        deadline = time.monotonic() + seconds
        while not condition():
            assert time.monotonic() < deadline, self.text
            await asyncio.sleep(0.002)

    def quiet(self):
        counting = self.session.drafter.counting.running
        return not (self.session.busy or self.engine.loading or counting)

    async def settle(self):
        await self.until(self.quiet)

    async def do(self, intent, *arguments, **options):
        self.session.submit(partial(intent, *arguments, **options))
        await self.settle()


class Driver(SessionDriver):
    def __init__(self, pilot):
        super().__init__(pilot.app.session)
        self.pilot = pilot
        self.app = pilot.app

    @property
    def main(self):
        return self.app.main

    @property
    def typed(self):
        return self.main.composer.box.text

    @property
    def text(self):
        """The whole screen, as the terminal would show it."""
        return "\n".join(strip.text for strip in self.app.screen._compositor.render_strips())

    async def sees(self, text):
        await self.until(lambda: text in " ".join(self.text.split()), 20)

    def quiet(self):
        fetching = any(w.is_running for w in self.app.workers if w.node is self.app.screen)
        return super().quiet() and self.app.inputs.idle and not fetching

    async def settle(self):
        for _ in range(2):
            await self.until(self.quiet)
            await self.pilot.pause(0)
        await self.pilot.pause(0)

    def burst(self, *keys):
        """All at once, as they come over a slow line."""
        for event in [key_event(key) for key in keys]:
            self.app.post_message(event)

    async def press(self, *keys):
        for key in keys:
            self.burst(key)
            await self.settle()

    def click_at(self, x, y):
        for kind in (events.MouseDown, events.MouseUp):
            self.app.post_message(kind(None, x, y, 0, 0, 1, False, False, False))

    async def click(self, text, offset=0):
        """On the last place where the screen shows it."""
        await self.until(lambda: text in self.text, 20)
        y, line = [row for row in enumerate(self.text.splitlines()) if text in row[1]][-1]
        self.click_at(line.rindex(text) + offset, y)
        await self.settle()

    async def type(self, text):
        self.app.post_message(events.Paste(text))
        await self.settle()

    async def answer(self, text):
        self.app.focused.clear()
        await self.type(text)
        await self.press("enter")

    async def send(self, text):
        await self.type(text)
        await self.press("enter")


def make_session(model, launch=None, engine=EngineClient, **flags):
    flags = ({"model": str(model)} if model else {}) | flags
    return Session(load_settings(), Launch(flags, **(launch or {})), engine)


def make_app(model, launch=None, **flags):
    with patch("textual.constants.COLOR_SYSTEM", "truecolor"):  # whatever this terminal has
        return GlassApp(make_session(model, launch, **flags), (launch or {}).get("tour"))


@asynccontextmanager
async def screenless(model, launch=None, **flags):
    session = make_session(model, launch, **{"engine": InProcessEngine} | flags)
    driver = SessionDriver(session)
    session.start()
    try:
        await driver.settle()
        yield driver
    finally:
        await session.close()
        driver.rescued = session.storage.close()


@asynccontextmanager
async def running(model, size=(100, 32), launch=None, wait=True, **flags):
    app = make_app(model, launch, **flags)
    try:
        async with app.run_test(size=size) as pilot:
            driver = Driver(pilot)
            if wait:
                await driver.settle()
            yield driver
    finally:
        app.session.storage.close()
