"""Results that can be made again. Each file ends in a checksum; a damaged one counts as absent."""

from contextlib import suppress
from pathlib import Path

from xxhash import xxh3_128

from glasschat.weights.common.atomic import replacing
from glasschat.weights.common.paths import own_folder

CHECKSUM_BYTES = 16
READ_BYTES = 512 << 10  # small enough to be summed while still in the CPU's cache


def folder(kind: str) -> Path:
    return own_folder("cache") / kind


def digest(*parts: str | bytes) -> str:
    return xxh3_128(repr(parts).encode()).hexdigest()


def write(path: Path, content: bytes | memoryview) -> None:
    """A full or read-only disk only means that the next start is slower."""
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path, durable=False) as file:
            file.write(content)
            file.write(xxh3_128(content).digest())


def read_into(path: Path, target: memoryview) -> bool:
    checksum = xxh3_128()
    try:
        with path.open("rb", buffering=0) as file:
            for start in range(0, len(target), READ_BYTES):
                piece = target[start : start + READ_BYTES]
                if file.readinto(piece) != len(piece):
                    return False
                checksum.update(piece)
            return file.read(CHECKSUM_BYTES + 1) == checksum.digest()
    except OSError:
        return False


def read(path: Path) -> bytes | None:
    try:
        content = bytearray(max(0, path.stat().st_size - CHECKSUM_BYTES))
    except OSError:
        return None
    return bytes(content) if read_into(path, memoryview(content)) else None
