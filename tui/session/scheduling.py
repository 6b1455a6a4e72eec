"""The two ways in which the session works: intents in order, and one job in the background."""

import asyncio
import inspect
import time
from collections import deque
from collections.abc import Awaitable, Callable

from glasschat.tui.session.notices import Notifier

type Intent = Callable[[], object]  # a plain function, or a coroutine function
SLOW_SECONDS = 0.5


class IntentQueue:
    """Carries out what the user asked for, each to its end before the next begins."""

    def __init__(self, notifier: Notifier) -> None:
        self._notifier = notifier
        self._waiting: deque[tuple[Intent, bool]] = deque()
        self._cancellable = True
        self._running: asyncio.Task[None] | None = None
        self._started = 0.0
        self._impatient = False
        self._deadline: asyncio.TimerHandle | None = None
        self.submitted = 0

    @property
    def idle(self) -> bool:
        return self._running is None

    def submit(self, intent: Intent, *, cancellable: bool = True) -> None:
        self.submitted += 1
        self._waiting.append((intent, cancellable))
        if self._running is None:
            self._start_next()

    def _start_next(self) -> None:
        self._running = None
        if self._waiting:
            self._started = time.monotonic()
            intent, self._cancellable = self._waiting.popleft()
            self._running = asyncio.create_task(self._carry_out(intent))
            self._running.add_done_callback(lambda _: self._start_next())
            self.set_impatient(self._impatient)
        else:
            self._notifier.changed()

    async def _carry_out(self, intent: Intent) -> None:
        with self._notifier.reporting():
            if inspect.isawaitable(work := intent()):
                await work

    async def join(self) -> None:
        while self._running:
            await asyncio.wait([self._running])

    def set_impatient(self, impatient: bool) -> None:
        """While this is on, an intent that is slow to end is given up."""
        self._impatient = impatient
        if self._deadline:
            self._deadline.cancel()
        if impatient and self._running and self._cancellable:
            left = self._started + SLOW_SECONDS - time.monotonic()
            self._deadline = asyncio.get_running_loop().call_later(left, self._running.cancel)

    def close(self) -> None:
        self._waiting.clear()
        if self._running:
            self._running.cancel()


class BackgroundJob:
    """What the engine goes on with while keys are taken: a reply, or the cursor's numbers."""

    def __init__(self, notifier: Notifier) -> None:
        self._notifier = notifier
        self._task: asyncio.Task[None] | None = None

    @property
    def running(self) -> bool:
        return self._task is not None and not self._task.done()

    async def start(self, job: Callable[[], Awaitable[object]]) -> None:
        """In place of the one before."""

        async def run() -> None:
            with self._notifier.reporting():
                await job()

        await self.stop()
        self._task = asyncio.create_task(run())
        self._task.add_done_callback(lambda _: self._notifier.changed())
        await asyncio.sleep(0)  # a task cancelled before it has begun would skip its clean-up

    async def join(self) -> None:
        if self._task and self.running:
            await asyncio.wait([self._task])

    def cancel(self) -> None:
        if self._task and not self._task.cancelling():
            self._task.cancel()

    async def stop(self) -> None:
        self.cancel()
        await self.join()
