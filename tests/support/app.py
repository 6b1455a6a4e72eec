"""Drives the app as a person would, through Textual's Pilot."""

from contextlib import asynccontextmanager, contextmanager
from functools import partial
from unittest.mock import patch

import psutil
from textual import events
from textual._xterm_parser import XTermParser
from textual.keys import key_to_character

from glasschat.engine.service.client import EngineClient
from glasschat.tui.app import GlassApp
from glasschat.tui.launch import Launch
from glasschat.tui.session.session import Session
from glasschat.tui.settings import load_settings
from glasschat.tui.terminal.input_filter import InputFilter
from tests.support.engine import InProcessEngine
from tests.support.waiting import HANG_SECONDS, eventually

# A random model writes whole words this way, and never ends by itself.
WORDY = {"regex": "([a-z]{1,5} ){2000}", "max_tokens": 12}
SHORT_NAMES = {"space": " ", "slash": "/", "minus": "-", "plus": "+"}


def keys_of(*reads):
    """The events that the filter and Textual's parser make of a terminal's input."""
    input_filter, parser = InputFilter(), XTermParser()
    passed = "".join(map(input_filter.feed, reads)) + input_filter.flush()
    return [input_filter.restored(event) for event in parser.feed(passed)]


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
    def engine_process(self):
        return psutil.Process(self.engine.client.process.engine_pid)

    @property
    def leaf(self):
        return self.conversation.leaf

    @property
    def text(self):
        notice = self.state.notifier.notice
        return notice.text if notice else ""

    async def until(self, condition):
        await eventually(condition, lambda: self.text)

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
        await self.until(lambda: text in " ".join(self.text.split()))

    def quiet(self):
        fetching = any(w.is_running for w in self.app.workers if w.node is self.app.screen)
        return super().quiet() and self.app.inputs.idle and not fetching

    async def settle(self):
        for _ in range(2):
            await self.until(self.quiet)
            await self.pilot.pause(0)
        await self.pilot.pause(0)

    def burst(self, *keys, at=None):
        """All at once, as they come over a slow line. `at` is when they were pressed."""
        pressed = [key_event(key) for key in keys]
        for event in pressed:
            event.time = pressed[0].time if at is None else at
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
        await self.until(lambda: text in self.text)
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


@contextmanager
def nothing_expires():
    """On a slow machine a notice would go before it is read, and Escape would undo earlier keys."""
    with (
        patch("glasschat.tui.screens.main.base.NOTICE_SECONDS", HANG_SECONDS),
        patch("glasschat.tui.session.scheduling.SLOW_SECONDS", 2 * HANG_SECONDS),
    ):
        yield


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
        with nothing_expires():
            async with app.run_test(size=size) as pilot:
                driver = Driver(pilot)
                if wait:
                    await driver.settle()
                yield driver
    finally:
        app.session.storage.close()
