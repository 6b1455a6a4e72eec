"""Marks for tests that need what only some systems have."""

import sys
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest


def can_link():
    with TemporaryDirectory() as folder, suppress(OSError):
        Path(folder, "link").symlink_to(folder)
        return True
    return False


# The mode of a file that only its owner may read. Windows keeps that in the folder's access list.
PRIVATE_MODE = 0o666 if sys.platform == "win32" else 0o600

needs_links = pytest.mark.skipif(not can_link(), reason="it needs symbolic links")
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="it needs POSIX")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="it needs Linux")
windows_only = pytest.mark.skipif(sys.platform != "win32", reason="it needs Windows")
