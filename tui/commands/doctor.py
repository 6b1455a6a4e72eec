"""`glasschat doctor`"""

import os
import shutil
from collections.abc import Callable
from pathlib import Path

import click

from glasschat.engine import diagnosis
from glasschat.tui.commands import options
from glasschat.tui.commands.output import emit, write
from glasschat.tui.settings import load_settings, settings_path
from glasschat.tui.text import safe, size_label
from glasschat.weights.common.errors import GlasschatError
from glasschat.weights.common.paths import own_folder
lazy from glasschat.engine.machine import free_memory, usable_cores
lazy from glasschat.engine.service.failures import REINSTALL, last_failure
lazy from glasschat.tui.conversations.database import store_path
lazy from glasschat.weights.sources.hub_cache import hub_cache


def _place(path: Path) -> str:
    """Where it is or would be, and how much it may grow."""
    nearest = next(place for place in (path, *path.absolute().parents) if place.exists())
    if nearest != path and not nearest.is_dir():
        raise GlasschatError(f"{path} cannot be made, since {nearest} is a file. Move it away.")
    if not os.access(nearest, os.W_OK):
        raise GlasschatError(f"{nearest} cannot be written to. Check its permissions.")
    return f"{path} ({size_label(shutil.disk_usage(nearest).free)} free)"


def _settings() -> str:
    load_settings().setup({})
    path = settings_path()
    return str(path) if path.exists() else f"{path} (not made yet)"


CHECKS: dict[str, Callable[[], object]] = {
    "system": diagnosis.system,
    "versions": diagnosis.versions,
    "instruction set": diagnosis.instruction_set,
    "threads": lambda: f"{usable_cores()} of {os.cpu_count()} logical cores",
    "memory": lambda: f"{size_label(max(free_memory(), 0))} free for a model",
    "gpu": diagnosis.gpu,
    "settings": _settings,
    "conversations": lambda: _place(store_path()),
    "cache": lambda: _place(own_folder("cache")),
    "models": lambda: _place(hub_cache()),
    "last engine error": lambda: last_failure() or "none",
}


def _finding(check: Callable[[], object]) -> tuple[str, bool]:
    try:
        return str(check()), True
    except GlasschatError as error:
        return str(error), False
    except Exception as error:  # a broken library may raise anything, and the rest is still wanted
        return f"{type(error).__name__}: {error}; {REINSTALL}.", False


@click.command()
@options.json_option
def doctor(as_json: bool) -> int:
    """Show the versions, hardware and folders in use, and the last engine error."""
    width = max(map(len, CHECKS))
    status = 0
    for name, check in CHECKS.items():
        value, ok = _finding(check)
        if not ok:
            status = 1
        if as_json:
            emit(check=name, value=value, ok=ok)
        else:
            write(f"{name:<{width}}  {'' if ok else 'PROBLEM: '}{safe(value)}\n")
    return status
