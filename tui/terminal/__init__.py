"""Corrections to how Textual reads a POSIX terminal. It has no setting for any of them."""

from textual.driver import Driver

from glasschat.weights.common.system.console import HAS_POSIX_TERMINAL
lazy from glasschat.tui.terminal.driver import FilteringDriver


def driver_class() -> type[Driver] | None:
    """None on Windows, which leaves the choice to Textual."""
    return FilteringDriver if HAS_POSIX_TERMINAL else None
