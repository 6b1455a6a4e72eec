"""How processes and threads are started, asked to stop, and end."""

import signal
import subprocess
import sys
from typing import Any

# With these options to `Popen`, the terminal's Ctrl+C does not reach the child.
APART_FROM_TERMINAL: dict[str, Any]
# The ways of asking a program to leave.
STOP_SIGNALS: tuple[signal.Signals, ...]

if sys.platform == "win32":
    APART_FROM_TERMINAL = {"creationflags": subprocess.CREATE_NO_WINDOW}
    STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGBREAK)
else:
    APART_FROM_TERMINAL = {"start_new_session": True}
    STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

# For a thread that recurses deeply. On Windows, Python refuses 256 MiB or more.
DEEP_STACK_BYTES = (255 if sys.platform == "win32" else 512) << 20
KILLED = -9  # the status after SIGKILL, which is what Linux sends when memory runs out
FIRST_WINDOWS_ERROR = 0xC0000000  # no exit status elsewhere is as large
WINDOWS_ERRORS = {
    0xC0000005: "access violation",
    0xC0000006: "a mapped file could not be read",
    0xC0000017: "out of memory",
    0xC000001D: "illegal instruction",
    0xC00000FD: "stack overflow",
    0xC000013A: "interrupted",
    0xC0000374: "heap corruption",
    0xC0000409: "aborted",
}


def forced_ending(status: int) -> str | None:
    """The signal or the error that `Popen.returncode` stands for. None for a plain exit."""
    if status < 0:
        return _signal_label(-status)
    if status in WINDOWS_ERRORS:
        return f"0x{status:X} ({WINDOWS_ERRORS[status]})"
    return f"0x{status:X}" if status >= FIRST_WINDOWS_ERROR else None


def _signal_label(number: int) -> str:
    try:
        name = signal.Signals(number).name
    except ValueError:
        return f"signal {number}"
    meaning = (signal.strsignal(number) or "").partition(":")[0].lower()
    return f"{name} ({meaning})"
