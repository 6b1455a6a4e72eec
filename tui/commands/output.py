"""Results go to standard output; progress and notices go to standard error."""

import json
import math
import shutil
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

lazy from rich.console import Console
lazy from rich.text import Text

from glasschat.engine.steps import Candidate
from glasschat.engine.text.notices import control_token_notice
from glasschat.tui.text import progress_label, safe
from glasschat.weights.common.atomic import AlreadyExistsError, is_stream
from glasschat.weights.common.progress import Progress
lazy from glasschat.tui.drawing.canvas import Canvas
lazy from glasschat.tui.drawing.palette import Palette, shows_shades

QUIET_SECONDS = 0.4  # work that is over sooner needs no progress line
REDRAW_SECONDS = 0.1
SLOW_TASKS = ("Compiling", "Converting", "Downloading", "Learning")  # named at once


class ProgressLine:
    """One line that rewrites itself on a terminal. Elsewhere, each slow task is named once."""

    def __init__(self) -> None:
        self._task = ""
        self._shown = False
        self._due = 0.0

    def __call__(self, progress: Progress) -> None:
        now = time.monotonic()
        if progress.task != self._task:
            self.clear()
            self._task = progress.task
            self._due = now if progress.task.startswith(SLOW_TASKS) else now + QUIET_SECONDS
        if now < self._due:
            return
        if sys.stderr.isatty():
            line = progress_label(progress)[: terminal_width() - 1]
            print(f"\r{line}\x1b[K", end="", file=sys.stderr, flush=True)
            self._shown = True
            self._due = now + REDRAW_SECONDS
        else:
            print(f"{safe(progress.task)}…", file=sys.stderr, flush=True)
            self._due = math.inf

    def clear(self) -> None:
        if self._shown:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
        self._shown = False


progress = ProgressLine()


def terminal_width() -> int:
    return shutil.get_terminal_size().columns


def terminal_canvas() -> Canvas:
    """As wide as the terminal, and with no rows to fill: output is as short as it can be."""
    return Canvas(terminal_width(), 0, Palette(colour=shows_shades(Console())))


def notice(message: str) -> None:
    progress.clear()
    print(safe(message), file=sys.stderr, flush=True)


def write(text: str) -> None:
    """A pipe gets the text itself; a terminal gets it with its control characters made harmless."""
    progress.clear()
    sys.stdout.write(safe(text) if sys.stdout.isatty() else text)
    sys.stdout.flush()


def emit(**fields: Any) -> None:
    write(json.dumps(fields) + "\n")


def show(lines: Iterable[Text]) -> None:
    progress.clear()
    console = Console()
    for line in lines:
        line.rstrip()
        console.print(line, soft_wrap=True)


def candidate_json(candidate: Candidate) -> dict[str, Any]:
    logprob = None if math.isnan(candidate.logprob) else candidate.logprob
    fields = {"id": candidate.id, "text": candidate.text, "logprob": logprob}
    if candidate.probability is None:
        return fields
    return fields | {"sampler_probability": candidate.probability, "cut_by": candidate.cut_by}


def note_control_tokens(text: str, controls: Iterable[str]) -> None:
    if message := control_token_notice(text, controls):
        notice(message)


def refuse_existing(path: Path, *, force: bool) -> None:
    """Before slow work, whose result could not be saved."""
    if not force and path.exists() and not is_stream(path):
        raise AlreadyExistsError(f"{path} exists already. Give --force to overwrite it.")
