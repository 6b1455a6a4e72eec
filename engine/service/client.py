"""The app's end of the engine process. Requests are served in order; leaving one cancels it."""

import asyncio
import itertools
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from threading import Thread
from typing import Any, NamedTuple

lazy import psutil

from glasschat.engine.edits import UNEDITED, ModelEdits
from glasschat.engine.sampling.settings import SettingError
from glasschat.engine.service.process import EngineProcess
from glasschat.engine.service.requests import Finished, Request
from glasschat.weights.common.errors import GlasschatError
from glasschat.weights.common.progress import Progress, Reporter, ignore_progress


class EngineStoppedError(GlasschatError):
    """The engine's process is gone. The message says why."""


class _Job(NamedTuple):
    kind: str
    events: asyncio.Queue[Any]


class EngineClient:
    """Starts an engine and sends it requests.

    If it dies, `on_death` is told why and where the log is. `close` is not a death.
    """

    def __init__(self, on_death: Callable[[str], None] = lambda reason: None) -> None:
        self.process = EngineProcess()
        self._on_death = on_death
        self._loop = asyncio.get_running_loop()
        self._numbers = itertools.count(1)
        self._jobs: dict[int, _Job] = {}
        self._last_kind = "none"
        self._why_stopped: str | None = None
        Thread(target=self._listen, daemon=True).start()

    @property
    def alive(self) -> bool:
        return self._why_stopped is None

    def memory(self) -> int:
        """The engine's resident bytes, or 0 if it is gone."""
        if self.process.poll() is None:
            with suppress(psutil.Error):
                return int(psutil.Process(self.process.engine_pid).memory_info().rss)
        return 0

    def _listen(self) -> None:
        with suppress(RuntimeError):  # the event loop has closed
            for number, event in self.process.events():
                self._loop.call_soon_threadsafe(self._deliver, number, event)
            if self.alive:
                kinds = ", ".join(job.kind for job in self._jobs.copy().values())
                requests = kinds or f"none waiting (last sent: {self._last_kind})"
                self._loop.call_soon_threadsafe(self._died, self.process.explain_death(requests))

    def _deliver(self, number: int, event: Any) -> None:
        if number in self._jobs:
            self._jobs[number].events.put_nowait(event)

    def _died(self, reason: str) -> None:
        if self.alive:
            self._stop(reason)
            self._on_death(reason)

    def _stop(self, reason: str) -> None:
        self._why_stopped = reason
        self.process.requests.close()
        for job in self._jobs.values():
            job.events.put_nowait(EngineStoppedError(reason))

    async def stream[T](
        self, request: Request[T], report: Reporter = ignore_progress, edits: ModelEdits = UNEDITED
    ) -> AsyncGenerator[T]:
        if self._why_stopped:
            raise EngineStoppedError(self._why_stopped)
        number = next(self._numbers)
        job = _Job(type(request).__name__, asyncio.Queue())
        self._jobs[number] = job
        self._last_kind = job.kind
        try:
            self.process.requests.send((number, request, edits))
            while not isinstance(event := await job.events.get(), Finished):
                if isinstance(event, EngineStoppedError):
                    raise event
                if isinstance(event, Progress):
                    report(event)
                else:
                    yield event
        finally:
            del self._jobs[number]
            self.process.requests.send((number, None, None))
        if event.error and event.setting:
            raise SettingError(event.setting, event.error)
        if event.error:
            raise GlasschatError(event.error)

    async def ask[T](self, request: Request[T], report: Reporter = ignore_progress) -> T:
        async with aclosing(self.stream(request, report)) as events:
            return await anext(events)

    def close(self) -> None:
        if self.alive:
            self._stop("The engine was closed.")
        self.process.kill()
        self.process.wait()
