"""The app's end of the engine process. Requests are served in order; leaving one cancels it."""

import asyncio
import itertools
import socket
import subprocess
import sys
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from multiprocessing.connection import Connection
from threading import Thread
from typing import Any, NamedTuple, TypeVar

from glasschat.engine.sampling.settings import SettingError
from glasschat.engine.service.requests import Request
from glasschat.weights.common.errors import GlasschatError
from glasschat.weights.common.progress import Progress, Reporter, ignore_progress

T = TypeVar("T")
STOPPED = (
    "The engine has stopped, perhaps for lack of memory. Nothing is lost: restart it with ctrl+r."
)


class Finished(NamedTuple):
    error: str | None = None
    setting: str | None = None


class EngineClient:
    def __init__(self, on_death: Callable[[], None] = lambda: None) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            self.process = subprocess.Popen(
                [
                    sys.executable,
                    "-P",
                    "-m",
                    "glasschat.engine.service.worker",
                    str(theirs.fileno()),
                ],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,  # the terminal's signals are the app's to handle
            )
        self._connection, self._on_death = Connection(ours.detach()), on_death
        self._loop, self._numbers = asyncio.get_running_loop(), itertools.count(1)
        self._jobs: dict[int, asyncio.Queue[Any]] = {}
        self.alive = True
        Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        with suppress(RuntimeError):  # the event loop has closed
            with suppress(EOFError, OSError):
                while True:
                    self._loop.call_soon_threadsafe(self._deliver, *self._connection.recv())
            self.process.wait()
            self._loop.call_soon_threadsafe(self._died)

    def _deliver(self, job: int, event: Any) -> None:
        if job in self._jobs:
            self._jobs[job].put_nowait(event)

    def _died(self) -> None:
        unexpected, self.alive = self.alive, False
        for events in self._jobs.values():
            events.put_nowait(Finished(STOPPED))
        if unexpected:
            self._on_death()

    def _send(self, job: int, request: Request[Any] | None) -> None:
        with suppress(OSError):  # `_died` tells of it
            self._connection.send((job, request))

    async def stream(
        self, request: Request[T], report: Reporter = ignore_progress
    ) -> AsyncGenerator[T]:
        if not self.alive:
            raise GlasschatError(STOPPED)
        job = next(self._numbers)
        events = self._jobs[job] = asyncio.Queue()
        self._send(job, request)
        try:
            while not isinstance(event := await events.get(), Finished):
                if isinstance(event, Progress):
                    report(event)
                else:
                    yield event
        finally:
            del self._jobs[job]
            self._send(job, None)
        if event.error:
            raise (
                SettingError(event.setting, event.error)
                if event.setting
                else GlasschatError(event.error)
            )

    async def ask(self, request: Request[T], report: Reporter = ignore_progress) -> T:
        async with aclosing(self.stream(request, report)) as events:
            return await anext(events)

    def close(self) -> None:
        self.alive = False
        self.process.kill()
        self.process.wait()
