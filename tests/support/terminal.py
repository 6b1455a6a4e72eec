"""The installed command in a real pseudo-terminal, with an emulator to read its screen."""

import os
import sys
import time
from contextlib import suppress
from pathlib import Path
from threading import Lock

import pexpect
import psutil
import pyte

GLASSCHAT = str(Path(sys.executable).with_name("glasschat"))
FORKING = Lock()  # filelock raises if two threads fork at once


class Terminal:
    def __init__(self, *arguments, size=(100, 30), **variables):
        environment = os.environ | {"TERM": "xterm-256color", "LANG": "C.UTF-8"} | variables
        with FORKING:
            self.child = pexpect.spawn(
                GLASSCHAT, list(map(str, arguments)), env=environment, dimensions=size[::-1]
            )
        self.child.delaybeforesend = None
        self.screen, self.output = pyte.Screen(*size), b""
        self._stream = pyte.ByteStream(self.screen)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.child.close(force=True)

    @property
    def text(self):
        return "\n".join(self.screen.display)

    @property
    def engines(self):
        return psutil.Process(self.child.pid).children(recursive=True)

    def read(self, seconds=0.02):
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            with suppress(pexpect.TIMEOUT, pexpect.EOF):
                data = self.child.read_nonblocking(1 << 16, left)
                self.output += data
                self._stream.feed(data)

    def wait_for(self, text, seconds=120):
        deadline = time.monotonic() + seconds
        while text not in self.text:
            assert time.monotonic() < deadline, self.text
            self.read()

    def send(self, keys):
        self.child.send(keys)

    def resize(self, columns, rows):
        self.screen.resize(rows, columns)
        self.child.setwinsize(rows, columns)

    def status(self):
        deadline = time.monotonic() + 30
        while self.child.isalive():
            assert time.monotonic() < deadline, self.text
            self.read()
        self.read()
        return self.child.exitstatus

    @property
    def restored(self):
        """Whether each mode that was switched on has been switched off again."""
        modes = (b"\x1b[?1049", b"\x1b[?1000", b"\x1b[?2004")
        return all(
            self.output.rfind(mode + b"l") >= self.output.rfind(mode + b"h") for mode in modes
        )


def all_gone(processes, seconds=5):
    _, alive = psutil.wait_procs(processes, seconds)
    return all(process.status() == psutil.STATUS_ZOMBIE for process in alive)
