"""Engines whose pace a test controls."""

import asyncio
from contextlib import aclosing

import psutil

from glasschat.engine.edits import UNEDITED
from glasschat.engine.service.client import EngineClient
from glasschat.engine.service.handlers import Handlers
from glasschat.engine.service.requests import Load, Write, Written
from glasschat.weights.common.progress import ignore_progress

_LOADED = {}


class InProcessEngine:
    """The real handlers, without a child process.

    A reply that runs on by itself is written all at once. Every other request first waits for
    `latency()` seconds, as it would for a real engine.
    """

    def __init__(self, on_death, latency=lambda: 0):
        self._handlers = Handlers(ignore_progress)
        self._latency = latency
        self.may_write = asyncio.Event()  # clear it to keep a reply running
        self.may_write.set()

    async def stream(self, request, report=ignore_progress, edits=UNEDITED):
        if isinstance(request, Load):
            await asyncio.sleep(self._latency())
            if request.options not in _LOADED:
                info = next(self._handlers.handle(request))
                _LOADED[request.options] = self._handlers, info
            self._handlers, info = _LOADED[request.options]
            yield info
            return
        if isinstance(request, Write) and request.count is None:
            await self.may_write.wait()
        elif delay := self._latency():
            await asyncio.sleep(delay)
        for event in self._handlers.handle(request, edits):
            if event is not None or not isinstance(request, Write):
                yield event

    def memory(self):
        return 0

    def close(self):
        pass


class SuspendedEngine(EngineClient):
    """A real engine that answers nothing, not even the first request, until it is resumed."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        psutil.Process(self.process.pid).suspend()

    def resume(self):
        psutil.Process(self.process.pid).resume()


class StallingEngine(EngineClient):
    """A real engine whose first reply gets no further than its first tokens until it is stopped."""

    _has_stalled = False

    async def stream(self, request, *others):
        async with aclosing(super().stream(request, *others)) as events:
            async for event in events:
                yield event
                if isinstance(event, Written) and not self._has_stalled:
                    self._has_stalled = True
                    await asyncio.Event().wait()
