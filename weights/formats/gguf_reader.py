"""Parses the start of a GGUF file, from a disk or as it downloads.

The `gguf` package's reader needs the whole file, takes seconds over a vocabulary, and loops for as
long as a damaged header says.
"""

import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

MAGIC = b"GGUF"
VERSIONS = (2, 3)
MAX_ARRAY_ITEMS = 1 << 21
MAX_ENTRIES = 1 << 16
MAX_HEADER_BYTES = 256 << 20
MAX_DIMENSIONS = 8
MAX_NESTING = 8
# The types of a value, by GGUF's number for each.
NUMBER_FORMATS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))
TEXT = 8
ARRAY = 9
TEXT_LENGTH = struct.Struct("<Q")


class UnsupportedVersionError(ValueError):
    def __init__(self, version: int) -> None:
        self.problem = f"is of GGUF version {version}" if version & 0xFFFF else "is big-endian"
        super().__init__(f"it {self.problem}")


class ListedTensor(NamedTuple):
    name: str
    shape: list[int]  # the longest stride first, as in NumPy
    kind: int  # ggml's number for its type
    offset: int  # from the start of the file's data


class HeaderReader:
    """Read the fields first, and then the tensors. Any damage raises `ValueError`."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._content = bytearray()
        self._position = 0
        magic, version = self._unpack("4sI")
        if magic != MAGIC:
            raise ValueError("it is not a GGUF file")
        if version not in VERSIONS:
            raise UnsupportedVersionError(version)
        self._tensor_count, self._field_count = self._unpack("QQ")
        if max(self._tensor_count, self._field_count) > MAX_ENTRIES:
            raise ValueError("an absurd number of entries")

    @property
    def bytes_read(self) -> bytearray:
        return self._content[: self._position]

    def fields(self, *, with_arrays: bool = True) -> dict[str, Any]:
        fields = {}
        for _ in range(self._field_count):
            key = self._text()
            (kind,) = self._unpack("I")
            if key in fields:
                raise ValueError(f"it has the key {key!r:.80} twice")
            if kind == ARRAY and not with_arrays:
                self._skip_array()
            else:
                (fields[key],) = self._values(kind, 1)
        return fields

    def tensors(self) -> list[ListedTensor]:
        tensors = [self._tensor() for _ in range(self._tensor_count)]
        if len({tensor.name for tensor in tensors}) < len(tensors):
            raise ValueError("it lists a tensor twice")
        return tensors

    def _tensor(self) -> ListedTensor:
        name = self._text()
        (dimensions,) = self._unpack("I")
        if dimensions > MAX_DIMENSIONS:
            raise ValueError("an absurd number of dimensions")
        *sizes, kind, offset = self._unpack(f"{dimensions}QIQ")
        return ListedTensor(name, sizes[::-1], kind, offset)

    def _values(self, kind: int, count: int, depth: int = 0) -> list[Any]:
        if kind == TEXT:
            return [self._content[start:stop].decode() for start, stop in self._text_spans(count)]
        if kind in NUMBER_FORMATS:
            return list(self._unpack(f"{count}{NUMBER_FORMATS[kind]}"))
        if kind != ARRAY:
            raise ValueError(f"it has a value of the unknown type {kind}")
        if depth > MAX_NESTING:
            raise ValueError("absurdly nested arrays")
        return [self._values(*self._array_start(), depth + 1) for _ in range(count)]

    def _array_start(self) -> tuple[int, int]:
        """The type of its items, and how many there are."""
        kind, count = self._unpack("IQ")
        if count > MAX_ARRAY_ITEMS:
            raise ValueError("an absurdly long array")
        return kind, count

    def _skip_array(self) -> None:
        kind, count = self._array_start()
        if kind == TEXT:
            for _ in self._text_spans(count):
                pass
        else:
            self._values(kind, count)

    def _text(self) -> str:
        return str(self._values(TEXT, 1)[0])

    def _text_spans(self, count: int) -> Iterator[tuple[int, int]]:
        """Where each of the next texts lies. Written out, since there may be half a million."""
        content = self._content
        stop = self._position
        for _ in range(count):
            start = stop + TEXT_LENGTH.size
            if start > len(content):
                self._fetch_up_to(start)
            stop = start + TEXT_LENGTH.unpack_from(content, stop)[0]
            if stop > len(content):
                self._fetch_up_to(stop)
            yield start, stop
        self._position = stop

    def _unpack(self, formats: str) -> tuple[Any, ...]:
        start = self._position
        self._position += struct.calcsize(f"<{formats}")
        self._fetch_up_to(self._position)
        return struct.unpack_from(f"<{formats}", self._content, start)

    def _fetch_up_to(self, stop: int) -> None:
        if stop > MAX_HEADER_BYTES:
            raise ValueError("its header is absurdly long")
        while len(self._content) < stop:
            chunk = next(self._chunks, None)
            if chunk is None:
                raise ValueError("it ends within its header")
            self._content += chunk
