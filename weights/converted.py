"""glasschat's converted copies of checkpoints, which can always be made again."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

from glasschat.weights import disk_cache

if TYPE_CHECKING:
    from glasschat.weights.checkpoint import Checkpoint


def path_for(checkpoint: Checkpoint, precision: str, version: str) -> Path:
    source = disk_cache.digest(checkpoint.identity)[:8]
    return (
        disk_cache.folder("weights")
        / f"{quote(checkpoint.name, safe='+')[:80]}-{source}"
        / f"{precision}-{version}"
    )


def copies() -> dict[Path, int]:
    """Each converted copy, and each left half-written, with its size."""
    return {file: file.stat().st_size for file in sorted(disk_cache.folder("weights").glob("*/*"))}


def store(path: Path, content: memoryview) -> None:
    """Replaces the copies made from earlier states of the checkpoint, or by earlier releases."""
    precision = path.name.partition("-")[0]
    with suppress(OSError):
        for stale in path.parent.glob(f"{precision}-*"):
            stale.unlink()
    disk_cache.write(path, content)


def remove_copies(name: str = "") -> int:
    """Returns the bytes freed."""
    doomed = {
        f: size
        for f, size in copies().items()
        if name.rpartition("/")[2].casefold() in f.parent.name.casefold()
    }
    for file in doomed:
        file.unlink(missing_ok=True)
    return sum(doomed.values())
