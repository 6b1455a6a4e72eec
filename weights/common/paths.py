"""Where glasschat keeps its own files, and what `~` stands for."""

import os
from pathlib import Path
from typing import Literal

from platformdirs import PlatformDirs


def expand_home(name: str | Path) -> str:
    """`Path.expanduser` raises for an unknown user. This leaves such a name as it is."""
    return os.path.expanduser(name)  # noqa: PTH111


def own_folder(kind: Literal["cache", "config", "data"]) -> Path:
    if home := os.environ.get("GLASSCHAT_HOME"):
        return Path(expand_home(home)) / ("cache" if kind == "cache" else "")
    return Path(getattr(PlatformDirs("glasschat", appauthor=False), f"user_{kind}_dir"))
