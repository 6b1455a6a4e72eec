"""The installed command in a real pseudo-terminal, with an emulator to read its screen."""

import os
import sys
from contextlib import suppress
from pathlib import Path

import pexpect
import psutil
import pyte
import pytest

from tests.support.waiting import pauses_until, until

GLASSCHAT = str(Path(sys.executable).with_name("glasschat"))


class Terminal:
    def __init__(self, *arguments, size=(100, 30), **variables):
        pytest.importorskip("termios", reason="Windows has no pseudo-terminal of this kind")
        environment = os.environ | {"TERM": "xterm-256color", "LANG": "C.UTF-8"} | variables
        self.child = pexpect.spawn(
            GLASSCHAT, list(map(str, arguments)), env=environment, dimensions=size[::-1]
        )
        self.child.delaybeforesend = None
        self.screen, self.output = pyte.Screen(*size), b""
        self._stream = pyte.ByteStream(self.screen)
        self._ended = False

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

    def _read(self, seconds):
        try:
            data = self.child.read_nonblocking(1 << 16, seconds)
        except pexpect.TIMEOUT:
            return
        except pexpect.EOF:
            self._ended = True
            return
        self.output += data
        self._stream.feed(data)

    def until(self, condition):
        """Reads meanwhile, since a program that is not read from stops."""
        for pause in pauses_until(condition, lambda: self.text):
            assert not self._ended, self.text
            self._read(pause)

    def wait_for(self, text):
        self.until(lambda: text in self.text)

    def send(self, keys):
        self.child.send(keys)

    def resize(self, columns, rows):
        """The screen is left blank, so whatever is seen on it has been drawn since."""
        self.screen.resize(rows, columns)
        self.screen.erase_in_display(2)
        self.child.setwinsize(rows, columns)

    def status(self):
        self.until(lambda: self._ended)
        until(lambda: not self.child.isalive())
        return self.child.exitstatus

    @property
    def restored(self):
        """Whether each mode that was switched on has been switched off again."""
        modes = (b"\x1b[?1049", b"\x1b[?1000", b"\x1b[?2004")
        return all(
            self.output.rfind(mode + b"l") >= self.output.rfind(mode + b"h") for mode in modes
        )


def _is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def wait_until_gone(processes):
    until(lambda: not any(map(_is_running, processes)), lambda: f"Left running: {processes}")
