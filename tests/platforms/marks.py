"""Marks for tests that need what only some systems have."""

import sys

import pytest

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="it needs POSIX")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="it needs Linux")
windows_only = pytest.mark.skipif(sys.platform != "win32", reason="it needs Windows")
