"""Reading text as people save it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from glasschat.engine.steps import MAX_INPUT_BYTES
from glasschat.weights.common.errors import UsageError


@contextmanager
def opened(path: Path) -> Iterator[BinaryIO]:
    try:
        with path.open("rb") as file:
            yield file
    except UsageError:
        raise
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise UsageError(f"Cannot read {path}: {reason}. Check the path.") from error


def too_large(name: str, limit: int) -> UsageError:
    return UsageError(f"{name} is larger than {limit >> 20} MB. Use a part of it.")


def read_limited(stream: BinaryIO, name: str, limit: int = MAX_INPUT_BYTES) -> bytes:
    data = stream.read(limit + 1)
    if len(data) > limit:
        raise too_large(name, limit)
    return data


def read_bytes(path: Path, limit: int = MAX_INPUT_BYTES) -> bytes:
    with opened(path) as file:
        return read_limited(file, str(path), limit)


def decode(data: bytes, name: str) -> str:
    problem = UsageError(f"{name} is not UTF-8 text. Save it with the UTF-8 encoding.")
    if b"\0" in data:  # UTF-16 without a BOM would decode, into nonsense
        raise problem
    try:
        return data.decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError:
        raise problem from None


def read_text(path: Path, limit: int = MAX_INPUT_BYTES) -> str:
    return decode(read_bytes(path, limit), str(path))
