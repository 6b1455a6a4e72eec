"""How the app was asked to start."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Launch:
    flags: dict[str, Any] = field(default_factory=dict)
    resume: bool = False
    save: bool = True
    raw: bool = False
    file: Path | None = None
    tour: str | None = None
