"""The terminal and the standard streams, where systems differ."""

import errno
import os
import stat
import sys

HAS_POSIX_TERMINAL = sys.platform != "win32"
STANDARD_OUTPUT = -11
STANDARD_ERROR = -12
ENABLE_VIRTUAL_TERMINAL_PROCESSING = 4


def enable_escape_sequences() -> None:
    """Windows' older console prints them as text until it is told otherwise."""
    if sys.platform == "win32":
        import ctypes
        from ctypes import wintypes

        kernel = ctypes.WinDLL("kernel32")
        kernel.GetStdHandle.restype = wintypes.HANDLE
        for stream in (STANDARD_OUTPUT, STANDARD_ERROR):
            handle = wintypes.HANDLE(kernel.GetStdHandle(stream))
            mode = wintypes.DWORD()
            if kernel.GetConsoleMode(handle, ctypes.byref(mode)):  # it fails on a file or a pipe
                kernel.SetConsoleMode(handle, mode.value | ENABLE_VIRTUAL_TERMINAL_PROCESSING)


def is_closed_output(error: OSError) -> bool:
    """Whether a pipe's reader has left, which Windows reports as an invalid argument."""
    if sys.platform == "win32" and error.errno == errno.EINVAL and error.filename is None:
        return stat.S_ISFIFO(os.fstat(1).st_mode)
    return isinstance(error, BrokenPipeError)
