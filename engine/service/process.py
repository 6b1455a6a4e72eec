"""The engine's process as the app sees it: three pipes, and the reason that it ended."""

import asyncio
import os
import pickle
import selectors
import subprocess
import sys
from collections import deque
from multiprocessing.connection import Connection
from threading import Thread

from glasschat.engine import machine
from glasschat.engine.service import failures, main

OOM_SAMPLE_SECONDS = 10


class RequestPipe:
    """Never blocks the event loop: what a busy or stopped reader has not taken waits here."""

    def __init__(self, descriptor: int) -> None:
        os.set_blocking(descriptor, False)
        self._file = os.fdopen(descriptor, "wb", buffering=0)
        self._loop = asyncio.get_running_loop()
        self._unsent = bytearray()

    def send(self, message: object) -> None:
        if not self._file.closed:
            self._unsent += pickle.dumps(message)
            self._flush()

    def _flush(self) -> None:
        try:
            del self._unsent[: self._file.write(self._unsent) or 0]
        except BrokenPipeError:  # the reader's death is reported elsewhere
            self._unsent.clear()
        if self._unsent:
            self._loop.add_writer(self._file, self._flush)
        else:
            self._loop.remove_writer(self._file)

    def close(self) -> None:
        if not self._file.closed:
            self._loop.remove_writer(self._file)
            self._file.close()
            self._unsent.clear()


class CrashWatcher(Thread):
    """Collects the crash report, and notes whether the kernel's OOM killer ran just before."""

    def __init__(self, descriptor: int) -> None:
        super().__init__(daemon=True)
        self._file = os.fdopen(descriptor, "rb", buffering=0)
        # The older of two samples is from before the kill, however the last one fell. It is also
        # recent, so that another program's death an hour ago is not taken as evidence.
        self._oom_kills = deque([machine.oom_kills()], maxlen=2)
        self.report = ""

    def run(self) -> None:
        with self._file, selectors.DefaultSelector() as selector:
            selector.register(self._file, selectors.EVENT_READ)
            while not selector.select(OOM_SAMPLE_SECONDS):
                self._oom_kills.append(machine.oom_kills())
            self.report = self._file.readall().decode(errors="replace")

    def oom_killer_ran(self) -> bool:
        return machine.oom_kills() > self._oom_kills[0]


class EngineProcess(subprocess.Popen[bytes]):
    """The child process, with a pipe for requests, one for events and one for a crash report."""

    def __init__(self) -> None:
        their_requests, our_requests = os.pipe()
        our_events, their_events = os.pipe()
        our_crashes, their_crashes = os.pipe()
        self.requests = RequestPipe(our_requests)
        self.events = Connection(our_events, writable=False)
        self._watcher = CrashWatcher(our_crashes)
        theirs = (their_requests, their_events, their_crashes)
        try:
            super().__init__(
                [sys.executable, "-P", main.__file__, *map(str, theirs)],
                pass_fds=theirs,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,  # a library may quote the user there
                start_new_session=True,  # the terminal's signals are the app's to handle
            )
        finally:
            for descriptor in theirs:
                os.close(descriptor)
        self._watcher.start()

    def explain_death(self, requests: str) -> str:
        """Waits for the end, logs it, and says what happened and where the log is."""
        status = self.wait()
        self._watcher.join(timeout=1)  # a process that it forked may hold the pipe open
        report = self._watcher.report
        oom_killer_ran = self._watcher.oom_killer_ran()
        cause = failures.cause_of_death(status, report, oom_killer_ran=oom_killer_ran)
        return f"{cause} {failures.log_failure(cause, requests, report)}"
