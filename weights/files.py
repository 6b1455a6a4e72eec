"""The small text files of a checkpoint."""

import json
from pathlib import Path
from typing import Any

from glasschat.weights.common.errors import CheckpointError
from glasschat.weights.common.system.files import status_of

MAX_TEXT_BYTES = 256 << 20
REPAIR = "Replace the file, or delete the model's folder and download it again."


def read_text(path: Path) -> str:
    check_is_data(path)
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise CheckpointError(f"{path} is larger than {MAX_TEXT_BYTES >> 20} MB. {REPAIR}")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise CheckpointError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def read_json(path: Path, *, optional: bool = False) -> dict[str, Any]:
    if optional and not path.exists():
        return {}
    try:
        content = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise CheckpointError(f"{path} is not valid JSON ({error}). {REPAIR}") from error
    if not isinstance(content, dict):
        raise CheckpointError(f"{path} does not hold a JSON object. {REPAIR}")
    return content


def check_is_data(path: Path) -> None:
    if not path.is_file():
        raise CheckpointError(
            f"The checkpoint in {path.parent} is incomplete: {path.name} is missing. "
            "Copy the file there, or download the model again."
        )
    if begins_with(path, b"version https://git-lfs"):
        raise CheckpointError(
            f"{path} is a Git LFS pointer, not the file itself. Run `git lfs pull` in its folder."
        )


def begins_with(path: Path, start: bytes) -> bool:
    try:
        with path.open("rb") as file:
            return file.read(len(start)) == start
    except OSError as error:
        raise CheckpointError(f"Cannot read {path}: {error.strerror}. {REPAIR}") from error


def stamp(*paths: Path) -> str:
    """Changes whenever one of the files may have, even by a copy that keeps size and time."""
    statuses = {str(path.resolve()): status_of(path) for path in paths}
    return repr([(name, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for name, s in statuses.items()])
