"""A GGUF file's header. A large vocabulary is slow to parse, so the result is kept."""

import json
import struct
from itertools import dropwhile
from pathlib import Path
from typing import Any, NamedTuple

from xxhash import xxh3_128_hexdigest

from glasschat.weights import disk_cache
from glasschat.weights.architecture.config import Config
from glasschat.weights.common.errors import CheckpointError
from glasschat.weights.files import begins_with, check_is_data, stamp
lazy from glasschat.weights.formats.gguf_reader import BoundedReader

MAX_ARRAY_ITEMS = 1 << 21
MAX_ENTRIES = 1 << 16
VERSIONS = (2, 3)
FETCH_AGAIN = "Download the file again."


class Header(NamedTuple):
    path: Path
    stamp: str  # of the file, from before it was read
    fields: dict[str, Any]
    tensors: dict[str, tuple[str, list[int], int]]  # type, shape, offset


class Keys(Config):
    """A header's keys under one prefix. It keeps track of those that nothing has read."""

    def __init__(self, header: Header, prefix: str = "") -> None:
        own = (key for key in header.fields if key.startswith(prefix))
        super().__init__({key.removeprefix(prefix): header.fields[key] for key in own})
        self.path = header.path
        self.prefix = prefix
        self.unread = set(self.values)

    def get(self, key: str, default: Any = None) -> Any:
        self.unread.discard(key)
        return super().get(key, default)

    def invalid(self, key: str, expected: str) -> CheckpointError:
        return CheckpointError(
            f"In {self.path}, {self.prefix}{key} should be {expected}, not {self.get(key)!r:.60}. "
            "Use another GGUF file of the model."
        )

    def unsupported(self, key: str, advice: str) -> CheckpointError:
        return CheckpointError(
            f"{self.path} has {self.prefix}{key:.80} {self.get(key)!r:.60}, "
            f"which is not supported. {advice}"
        )


def read_header(path: Path) -> Header:
    check_is_data(path)
    if not begins_with(path, b"GGUF"):
        raise CheckpointError(
            f"{path} is not a GGUF file. Name a .gguf file, or a folder that holds config.json."
        )
    before = stamp(path)
    cached = disk_cache.folder("headers") / disk_cache.digest("checksummed", before)
    content = disk_cache.read(cached)
    entry = json.loads(content) if content else None
    # A file can be replaced and keep its stamp, so the entry must also match the header's bytes.
    if entry is None or entry["checksum"] != _checksum(path, entry["length"]):
        content = json.dumps(_parse(path)).encode()
        disk_cache.write(cached, content)
        entry = json.loads(content)
    tensors = {
        name: (kind, without_padding(shape), offset)
        for name, (kind, shape, offset) in entry["tensors"].items()
    }
    return Header(path, before, entry["fields"], tensors)


def without_padding(shape: list[int]) -> list[int]:
    """llama-quantize may give every tensor four dimensions."""
    return list(dropwhile(lambda size: size == 1, shape)) or [1]


def _checksum(path: Path, length: int) -> str:
    with path.open("rb") as file:
        return xxh3_128_hexdigest(file.read(length))


def _check_version(path: Path) -> None:
    with path.open("rb") as file:
        _, version = struct.unpack("<4sI", file.read(8))
    if version not in VERSIONS:
        cause = f"is of GGUF version {version}" if version & 0xFFFF else "is big-endian"
        raise CheckpointError(
            f"{path} {cause}, which is not supported. Use another GGUF file of the model."
        )


def _parse(path: Path) -> dict[str, Any]:
    try:
        _check_version(path)
        reader = BoundedReader(path, MAX_ENTRIES, MAX_ARRAY_ITEMS)
        fields = reader.values()
    except (ValueError, LookupError, OverflowError, RecursionError, struct.error) as error:
        raise CheckpointError(f"{path} is truncated or damaged ({error}). {FETCH_AGAIN}") from error
    tensors = {
        tensor.name: (tensor.tensor_type.name, tensor.shape[::-1].tolist(), int(tensor.data_offset))
        for tensor in reader.tensors
    }
    parsed = reader.data[: reader.data_offset]
    checksum = xxh3_128_hexdigest(parsed.data)
    return {"fields": fields, "tensors": tensors, "length": len(parsed), "checksum": checksum}
