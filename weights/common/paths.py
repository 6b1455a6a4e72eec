"""Where glasschat keeps its own files."""

import os
from pathlib import Path
from typing import Literal

from platformdirs import PlatformDirs


def own_folder(kind: Literal["cache", "config", "data"]) -> Path:
    if home := os.environ.get("GLASSCHAT_HOME"):
        return Path(home).expanduser() / ("cache" if kind == "cache" else "")
    return Path(getattr(PlatformDirs("glasschat"), f"user_{kind}_dir"))
