"""A GGUF file's header. A large vocabulary is slow to parse, so the result is kept."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import dropwhile
from pathlib import Path
from typing import Any, NamedTuple

from xxhash import xxh3_128_hexdigest
lazy from gguf import (
    GGML_QUANT_SIZES,
    GGUF_DEFAULT_ALIGNMENT,
    GGMLQuantizationType,
    quant_shape_to_byte_shape,
)

from glasschat.weights import disk_cache
from glasschat.weights.architecture.config import Config
from glasschat.weights.common.errors import CheckpointError
from glasschat.weights.files import begins_with, check_is_data, stamp
from glasschat.weights.formats.gguf_reader import (
    MAGIC,
    HeaderReader,
    ListedTensor,
    UnsupportedVersionError,
)

READ_BYTES = 1 << 20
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
    if not begins_with(path, MAGIC):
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


def peek_header(path: Path) -> Header:
    """With neither its arrays nor its tensors: quick, for listing models."""
    check_is_data(path)
    with _reading(path) as reader:
        return Header(path, "", reader.fields(with_arrays=False), {})


@contextmanager
def _reading(path: Path) -> Iterator[HeaderReader]:
    try:
        with path.open("rb") as file:
            yield HeaderReader(iter(partial(file.read, READ_BYTES), b""))
    except UnsupportedVersionError as error:
        raise CheckpointError(
            f"{path} {error.problem}, which is not supported. Use another GGUF file of the model."
        ) from None
    except ValueError as error:
        raise CheckpointError(f"{path} is truncated or damaged ({error}). {FETCH_AGAIN}") from error


def _parse(path: Path) -> dict[str, Any]:
    tensors = {}
    with _reading(path) as reader:
        fields = reader.fields()
        listed = reader.tensors()
        parsed = reader.bytes_read
        data_start = len(parsed) + -len(parsed) % _alignment(fields)
        file_size = path.stat().st_size
        for tensor in listed:
            kind = _type_of(tensor, path)
            offset = data_start + tensor.offset
            if offset + _stored_bytes(tensor, kind) > file_size:
                raise ValueError(f"{tensor.name!r:.80} runs past its end")
            tensors[tensor.name] = kind.name, tensor.shape, offset
    checksum = xxh3_128_hexdigest(parsed)
    return {"fields": fields, "tensors": tensors, "length": len(parsed), "checksum": checksum}


def _alignment(fields: dict[str, Any]) -> int:
    alignment = fields.get("general.alignment", GGUF_DEFAULT_ALIGNMENT)
    if type(alignment) is not int or alignment < 1 or alignment.bit_count() != 1:
        raise ValueError("its alignment is not a power of two")
    return alignment


def _type_of(tensor: ListedTensor, path: Path) -> GGMLQuantizationType:
    if tensor.kind not in GGML_QUANT_SIZES:
        raise CheckpointError(
            f"{path} stores {tensor.name!r:.80} as tensor type {tensor.kind}, which is not "
            "supported. Use another quantisation of the model."
        )
    return GGMLQuantizationType(tensor.kind)


def _stored_bytes(tensor: ListedTensor, kind: GGMLQuantizationType) -> int:
    """Raises `ValueError` unless its rows are whole blocks."""
    return math.prod(quant_shape_to_byte_shape(tensor.shape or [1], kind))
