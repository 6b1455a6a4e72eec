"""Drives the app as a person would, through Textual's Pilot."""

import asyncio
import time
from contextlib import asynccontextmanager

from glasschat.tui.app import GlassApp
from glasschat.tui.launch import Launch
from glasschat.tui.settings import load_settings

# A random model writes whole words this way, and never ends by itself.
WORDY = {"regex": "([a-z]{1,5} ){2000}", "max_tokens": 12}


class Driver:
    def __init__(self, pilot):
        self.pilot, self.app, self.main = pilot, pilot.app, pilot.app.main
        self.chat, self.stepper = self.main.chat, self.main.stepper

    @property
    def leaf(self):
        return self.chat.conversation.leaf

    @property
    def typed(self):
        return self.main.composer.box.text

    @property
    def text(self):
        """The whole screen, as the terminal would show it."""
        return "\n".join(strip.text for strip in self.app.screen._compositor.render_strips())

    async def until(self, condition, seconds=60):
        deadline = time.monotonic() + seconds
        while not condition():
            assert time.monotonic() < deadline, self.text
            await asyncio.sleep(0.005)

    async def sees(self, text):
        await self.until(lambda: text in " ".join(self.text.split()), 20)

    def _quiet(self):
        client = self.chat.link._client
        pages = [
            w
            for w in self.app.workers
            if w.node is not self.main and w.group != "dialog" and w.node is self.app.screen
        ]
        return not (
            self.chat.busy
            or self.chat.link.loading
            or (client and client._jobs)
            or any(w.is_running for w in pages)
        )

    async def settle(self):
        for _ in range(2):
            await self.until(self._quiet)
            await self.pilot.pause(0)
        await self.pilot.pause()

    async def press(self, *keys):
        for key in keys:
            await self.pilot.press(key)
            await self.settle()

    async def type(self, text):
        self.app.focused.insert_text_at_cursor(text) if hasattr(
            self.app.focused, "insert_text_at_cursor"
        ) else self.app.focused.insert(text)
        await self.settle()

    async def answer(self, text):
        self.app.focused.clear()
        await self.type(text)
        await self.press("enter")

    async def send(self, text):
        await self.type(text)
        await self.press("enter")


def make_app(model, launch=None, **flags):
    return GlassApp(
        load_settings(), Launch(({"model": str(model)} if model else {}) | flags, **(launch or {}))
    )


@asynccontextmanager
async def running(model, size=(100, 32), launch=None, wait=True, **flags):
    async with make_app(model, launch, **flags).run_test(size=size) as pilot:
        driver = Driver(pilot)
        if wait:
            await driver.until(lambda: driver.chat.link.process_id)
            await driver.settle()
        yield driver
