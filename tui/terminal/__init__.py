"""Corrections to how Textual reads a POSIX terminal. It has no setting for any of them."""

import sys

from textual.driver import Driver

lazy from glasschat.tui.terminal.driver import FilteringDriver


def driver_class() -> type[Driver] | None:
    """None on Windows, which leaves the choice to Textual."""
    return None if sys.platform == "win32" else FilteringDriver
