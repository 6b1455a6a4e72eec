"""What a person is told when the engine fails, and the log that is kept of it."""

import os
import tempfile
import time
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from glasschat.engine import diagnosis
from glasschat.engine.service.main import FAILED_TO_START, UNHANDLED
from glasschat.weights.common.paths import own_folder
from glasschat.weights.common.system.processes import KILLED, forced_ending

LOGS_KEPT = 20
LOG_BYTES = 64 << 10
IMPORT_ERRORS = ("ImportError", "ModuleNotFoundError")
REINSTALL = "the installation may be broken, so install glasschat again"


def cause_of_death(status: int, crash_report: str, *, oom_killer_ran: bool) -> str:
    """One sentence. `status` is `Popen.returncode`."""
    first_line = crash_report.partition("\n")[0]
    if first_line.startswith(FAILED_TO_START):
        label = first_line.removeprefix(FAILED_TO_START)
        advice = f": {REINSTALL}" if label.startswith(IMPORT_ERRORS) else ""
        return f"The engine could not start ({label}){advice}."
    if first_line.startswith(UNHANDLED):
        return f"The engine stopped on an unhandled {first_line.removeprefix(UNHANDLED)}."
    if status == KILLED and oom_killer_ran:
        return "The engine was killed (SIGKILL) as the system ran out of memory."
    ending = forced_ending(status)
    if crash_report:
        return f"The engine crashed with {ending or f'exit status {status}'}."
    if ending:
        return f"The engine was stopped by {ending}."
    return f"The engine stopped with exit status {status}."


def log_failure(what: str, requests: str, stacks: str) -> str:
    """Returns a sentence that says where the log is. No argument may hold the user's text."""
    lines = [
        f"time: {time.strftime('%Y-%m-%d %H:%M:%S %z')}",
        f"versions: {diagnosis.system()}, {diagnosis.versions()}",
        f"request: {requests}",
        f"what happened: {what}",
        "",
        stacks,
    ]
    try:
        path = _write_log("\n".join(lines).encode(errors="replace")[:LOG_BYTES] + b"\n")
    except OSError as error:
        return f"No log could be written ({error.strerror})."
    return f"The log is {path}."


def last_failure() -> str | None:
    """The time and the cause of the newest failure that is logged, on one line."""
    for path in _logs():
        with suppress(OSError, KeyError):  # removed meanwhile, or still being written
            heading = path.read_text(errors="replace").partition("\n\n")[0]
            fields = dict(line.partition(": ")[::2] for line in heading.splitlines())
            return f"{fields['time']}: {fields['what happened']}"
    return None


def _folder() -> Path:
    return own_folder("cache").absolute() / "logs"


def _logs() -> list[Path]:
    """The newest first."""
    return sorted(_folder().glob("engine-*.log"), reverse=True)


def _write_log(content: bytes) -> Path:
    """A private file for each failure, so that two instances never write to the same one."""
    folder = _folder()
    folder.mkdir(parents=True, exist_ok=True)
    prefix = datetime.now(UTC).strftime("engine-%Y%m%d-%H%M%S-%f-")
    descriptor, name = tempfile.mkstemp(".log", prefix, folder)
    path = Path(name)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(content)
    except OSError:
        path.unlink()
        raise
    others = [log for log in _logs() if log != path]
    for old in others[LOGS_KEPT - 1 :]:
        with suppress(OSError):  # another instance was quicker
            old.unlink()
    return path
