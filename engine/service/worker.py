"""The engine's process. It lives exactly as long as its connection to the app."""

import os
import pickle
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from queue import SimpleQueue
from threading import Thread
from typing import TYPE_CHECKING, Any

from glasschat.engine.edits import ModelEdits
from glasschat.engine.sampling.settings import SettingError
from glasschat.engine.service import listing
from glasschat.engine.service.failures import REINSTALL, log_failure
from glasschat.engine.service.main import (
    FAILED_TO_START,
    exception_label,
    fatal_errors,
    stack_report,
)
from glasschat.engine.service.requests import Finished, Request
from glasschat.weights.common.errors import GlasschatError
from glasschat.weights.common.progress import Progress

if TYPE_CHECKING:
    from glasschat.engine.service.handlers import Handlers

PROGRESS_SECONDS = 0.1


class _CancelledError(BaseException):
    """Not an `Exception`, so that no library on the way up mistakes it for its own failure."""


class Worker:
    """Answers requests one at a time, while a second thread listens for more and for cancels."""

    def __init__(self, request_pipe: int, event_pipe: int, crash_pipe: int) -> None:
        self._events = os.fdopen(event_pipe, "wb")
        self._queue: SimpleQueue[tuple[int, Request[Any], ModelEdits]] = SimpleQueue()
        self._wanted: set[int] = set()
        self._crash_pipe = crash_pipe
        self._job = 0
        self._reported = ("", 0.0)
        Thread(target=self._listen, args=(request_pipe,), daemon=True).start()

    @cached_property
    def _handlers(self) -> Handlers:
        """Imported when first needed: that takes longer than listing the models does."""
        with fatal_errors(self._crash_pipe, FAILED_TO_START):
            from glasschat.engine.service.handlers import Handlers

        return Handlers(self._report)

    def _handle(self, request: Request[Any], edits: ModelEdits) -> Iterable[Any]:
        if isinstance(request, listing.ListingRequest):
            return [listing.answer(request)]
        return self._handlers.handle(request, edits)

    def _listen(self, request_pipe: int) -> None:
        with (
            fatal_errors(self._crash_pipe),
            suppress(EOFError),
            os.fdopen(request_pipe, "rb") as pipe,
        ):
            while True:
                job, request, edits = pickle.load(pipe)
                if request is None:
                    self._wanted.discard(job)
                else:
                    self._wanted.add(job)
                    self._queue.put((job, request, edits))
        os._exit(0)  # at once, even from the middle of a download

    def _send(self, event: object) -> None:
        self._events.write(pickle.dumps((self._job, event)))
        self._events.flush()

    def _check_wanted(self) -> None:
        if self._job not in self._wanted:
            raise _CancelledError

    def _report(self, progress: Progress) -> None:
        self._check_wanted()
        task, when = self._reported
        if progress.task != task or time.monotonic() - when > PROGRESS_SECONDS:
            self._reported = progress.task, time.monotonic()
            self._send(progress)

    def serve(self) -> None:
        while True:
            self._job, request, edits = self._queue.get()
            ending = self._answer(request, edits)
            self._wanted.discard(self._job)
            self._send(ending)

    def _answer(self, request: Request[Any], edits: ModelEdits) -> Finished:
        try:
            self._check_wanted()
            for event in self._handle(request, edits):
                if event is not None or request.sends_none:
                    self._send(event)
                self._check_wanted()
                if request.yields_to_others and not self._queue.empty():
                    break
        except _CancelledError:
            pass
        except SettingError as error:
            return Finished(str(error), error.setting)
        except GlasschatError as error:
            return Finished(str(error))
        except MemoryError:
            return Finished(
                "The engine ran out of memory. Close other programs, or lower --context."
            )
        except Exception as error:
            return Finished(_explain_unexpected(error, request))
        return Finished()


def _explain_unexpected(error: Exception, request: Request[Any]) -> str:
    """The exception's message is for the screen alone: it may quote the user."""
    what = f"A request failed with {exception_label(error)}."
    where = log_failure(what, type(request).__name__, stack_report(error))
    if isinstance(error, ImportError):
        return f"The engine failed ({exception_label(error)}): {REINSTALL}. {where}"
    return f"The engine failed, which is a bug in glasschat: {error!r:.200}. {where}"
