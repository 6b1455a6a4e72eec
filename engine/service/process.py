"""The engine's process as the app sees it: three pipes, and the reason that it ended.

Each pipe has a thread, which is the one way of waiting on a pipe that every system has.
"""

import pickle
import subprocess
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from queue import SimpleQueue
from threading import Thread
from typing import IO, Any

from glasschat.engine import machine
from glasschat.engine.service import failures, main
from glasschat.weights.common.system.processes import APART_FROM_TERMINAL

OOM_SAMPLE_SECONDS = 10


class RequestPipe:
    """Never blocks the event loop: what a busy or stopped reader has not taken waits here."""

    def __init__(self, pipe: IO[bytes]) -> None:
        self._unsent: SimpleQueue[bytes | None] = SimpleQueue()
        Thread(target=self._write, args=(pipe,), daemon=True).start()

    def send(self, message: object) -> None:
        self._unsent.put(pickle.dumps(message))

    def close(self) -> None:
        self._unsent.put(None)

    def _write(self, pipe: IO[bytes]) -> None:
        with suppress(OSError), pipe:  # the reader's death is reported elsewhere
            while message := self._unsent.get():
                pipe.write(message)
                pipe.flush()


class CrashWatcher(Thread):
    """Collects the crash report, and notes whether the kernel's OOM killer ran just before."""

    def __init__(self, pipe: IO[bytes]) -> None:
        super().__init__(daemon=True)
        self._pipe = pipe
        # The older of two samples is from before the kill, however the last one fell. It is also
        # recent, so that another program's death an hour ago is not taken as evidence.
        self._oom_kills = deque([machine.oom_kills()], maxlen=2)
        self.report = ""

    def run(self) -> None:
        Thread(target=self._sample, daemon=True).start()
        with self._pipe:
            written = self._pipe.read()
        # Without a greeting, Python itself has failed, before it had any text of the user's.
        self.report = written.rpartition(main.GREETING)[2].decode(errors="replace")

    def _sample(self) -> None:
        self.join(OOM_SAMPLE_SECONDS)
        while self.is_alive():
            self._oom_kills.append(machine.oom_kills())
            self.join(OOM_SAMPLE_SECONDS)

    def oom_killer_ran(self) -> bool:
        return machine.oom_kills() > self._oom_kills[0]


class EngineProcess(subprocess.Popen[bytes]):
    """The child process. Its standard streams carry requests, events and a crash report."""

    def __init__(self) -> None:
        super().__init__(
            [sys.executable, "-P", main.__file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            **APART_FROM_TERMINAL,  # the terminal's signals are the app's to handle
        )
        assert self.stdin
        assert self.stderr
        # In a virtual environment on Windows, `pid` is a launcher's. The greeting has the true one.
        self.engine_pid = self.pid
        self.requests = RequestPipe(self.stdin)
        self._watcher = CrashWatcher(self.stderr)
        self._watcher.start()

    def events(self) -> Iterator[Any]:
        """Blocks for each, until the process ends."""
        assert self.stdout
        with self.stdout as pipe, suppress(EOFError, OSError, pickle.UnpicklingError):
            for line in pipe:
                if line.endswith(main.GREETING):
                    break
            self.engine_pid = pickle.load(pipe)
            while True:
                yield pickle.load(pipe)

    def explain_death(self, requests: str) -> str:
        """Waits for the end, logs it, and says what happened and where the log is."""
        status = self.wait()
        self._watcher.join(timeout=1)  # a process that it forked may hold the pipe open
        report = self._watcher.report
        oom_killer_ran = self._watcher.oom_killer_ran()
        cause = failures.cause_of_death(status, report, oom_killer_ran=oom_killer_ran)
        return f"{cause} {failures.log_failure(cause, requests, report)}"
