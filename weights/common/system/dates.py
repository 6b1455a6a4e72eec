"""Formats of dates, which Python leaves to each system's C library."""

import re
import sys
from datetime import datetime


def strftime(moment: datetime, pattern: str) -> str:
    """As on Linux, where chat templates are written: `%-d` is the day without its zero."""
    if sys.platform == "win32":
        pattern = re.sub("%.", lambda code: "%#" if code[0] == "%-" else code[0], pattern)
    return moment.strftime(pattern)
