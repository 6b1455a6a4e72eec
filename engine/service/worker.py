"""The engine's process. It lives exactly as long as its connection to the app."""

import os
import sys
import time
from contextlib import suppress
from multiprocessing.connection import Connection
from queue import SimpleQueue
from threading import Thread
from typing import Any

from glasschat.engine.sampling.settings import SettingError
from glasschat.engine.service.client import Finished
from glasschat.engine.service.requests import Request, Write
from glasschat.weights.common.errors import GlasschatError
from glasschat.weights.common.progress import Progress

PROGRESS_SECONDS = 0.1


class _CancelledError(BaseException):
    """Not an `Exception`, so that no library on the way up mistakes it for its own failure."""


class Worker:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._queue: SimpleQueue[tuple[int, Request[Any]]] = SimpleQueue()
        self._wanted: set[int] = set()
        self._job, self._reported = 0, ("", 0.0)

    def _listen(self) -> None:
        with suppress(EOFError, OSError):
            while True:
                job, request = self._connection.recv()
                if request is None:
                    self._wanted.discard(job)
                else:
                    self._wanted.add(job)
                    self._queue.put((job, request))
        os._exit(0)  # at once, even from the middle of a download

    def _check_wanted(self) -> None:
        if self._job not in self._wanted:
            raise _CancelledError

    def _report(self, progress: Progress) -> None:
        self._check_wanted()
        task, when = self._reported
        if progress.task != task or time.monotonic() - when > PROGRESS_SECONDS:
            self._reported = progress.task, time.monotonic()
            self._connection.send((self._job, progress))

    def serve(self) -> None:
        Thread(target=self._listen, daemon=True).start()
        from glasschat.engine.service.handlers import Handlers

        handlers = Handlers(self._report)
        while True:
            self._job, request = self._queue.get()
            ending = Finished()
            try:
                self._check_wanted()
                for event in handlers.handle(request):
                    if event is not None or not isinstance(request, Write):
                        self._connection.send((self._job, event))
                    self._check_wanted()
            except _CancelledError:
                pass
            except GlasschatError as error:
                ending = Finished(
                    str(error), error.setting if isinstance(error, SettingError) else None
                )
            except MemoryError:
                ending = Finished(
                    "The engine ran out of memory. Close other programs, or lower --context."
                )
            except Exception as error:
                ending = Finished(f"The engine failed, which is a bug in glasschat: {error!r:.300}")
            self._wanted.discard(self._job)
            self._connection.send((self._job, ending))


if __name__ == "__main__":
    Worker(Connection(int(sys.argv[1]))).serve()
