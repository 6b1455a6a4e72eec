"""The terminal, where systems differ."""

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
