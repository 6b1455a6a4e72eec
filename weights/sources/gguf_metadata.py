"""The start of a GGUF file as it downloads: its keys and its list of tensors, without gigabytes."""

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gguf import GGMLQuantizationType, GGUFValueType

from glasschat.weights.formats.gguf_header import Header, without_padding
from glasschat.weights.formats.gguf_reader import MAX_ARRAY_ITEMS, NUMBER_FORMATS, VERSIONS

MAX_BYTES = 256 << 20
KINDS = {kind.value: kind.name for kind in GGMLQuantizationType}


class _Stream:
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self.content = bytearray()
        self.position = 0

    def take(self, count: int) -> bytearray:
        self.position += count
        if self.position > MAX_BYTES:
            raise ValueError("its header is absurdly long")
        while len(self.content) < self.position:
            chunk = next(self._chunks, None)
            if chunk is None:
                raise ValueError("it ends within its header")
            self.content += chunk
        return self.content[self.position - count : self.position]

    def number(self, size: int) -> int:
        return int.from_bytes(self.take(size), "little")

    def string(self) -> str:
        return self.take(self.number(8)).decode(errors="replace")

    def value(self, kind: GGUFValueType) -> Any:
        if kind == GGUFValueType.STRING:
            return self.string()
        if kind == GGUFValueType.ARRAY:
            item_kind = GGUFValueType(self.number(4))
            count = self.number(8)
            if count > MAX_ARRAY_ITEMS:
                raise ValueError("an absurdly long array")
            return [self.value(item_kind) for _ in range(count)]
        form = f"<{NUMBER_FORMATS[kind]}"
        return struct.unpack(form, self.take(struct.calcsize(form)))[0]

    def opening(self) -> tuple[dict[str, Any], int]:
        """The keys, and how many tensors are listed after them."""
        if self.take(4) != b"GGUF" or self.number(4) not in VERSIONS:
            raise ValueError("it is not a GGUF file of a known version")
        tensor_count = self.number(8)
        fields = {}
        for _ in range(self.number(8)):
            key = self.string()
            fields[key] = self.value(GGUFValueType(self.number(4)))
        return fields, tensor_count


def without_tensors(chunks: Iterator[bytes]) -> bytes:
    """A file of its own, for the tokenizer. Raises ValueError for anything but GGUF."""
    stream = _Stream(chunks)
    stream.opening()
    struct.pack_into("<Q", stream.content, 8, 0)
    return bytes(stream.content[: stream.position])


def header_of(chunks: Iterator[bytes], name: Path) -> Header:
    """Raises ValueError for anything but GGUF."""
    stream = _Stream(chunks)
    fields, tensor_count = stream.opening()
    tensors = {}
    for _ in range(tensor_count):
        tensor = stream.string()
        shape = [stream.number(8) for _ in range(stream.number(4))]
        kind = stream.number(4)
        if not shape or 0 in shape:
            raise ValueError("it lists an empty tensor")
        if kind not in KINDS:
            raise ValueError(f"it has the unknown tensor type {kind}")
        tensors[tensor] = (KINDS[kind], without_padding(shape[::-1]), stream.number(8))
    return Header(name, "", fields, tensors)
