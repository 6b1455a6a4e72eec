"""A quick look at a GGUF header, for listing models. Nothing is loaded from what it returns.

The `gguf` package takes seconds over a vocabulary. This steps over every array.
"""

import mmap
import struct
from pathlib import Path
from typing import Any

from glasschat.weights.common.errors import CheckpointError
from glasschat.weights.files import check_is_data
from glasschat.weights.formats.gguf_header import (
    FETCH_AGAIN,
    MAX_ARRAY_ITEMS,
    MAX_ENTRIES,
    VERSIONS,
    Header,
)

STRING = 8
ARRAY = 9
# By GGUF's number for the type.
NUMBER_FORMATS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))
LENGTH = struct.Struct("<Q")


class _Reader:
    def __init__(self, data: mmap.mmap) -> None:
        self._data = data

    def unpack(self, form: str) -> tuple[Any, ...]:
        return struct.unpack(f"<{form}", self._data.read(struct.calcsize(f"<{form}")))

    def string(self) -> str:
        (length,) = self.unpack("Q")
        if length > MAX_ARRAY_ITEMS:
            raise ValueError("an absurdly long string")
        return self._data.read(length).decode(errors="replace")

    def value(self) -> Any:
        """None for an array."""
        (kind,) = self.unpack("I")
        if kind == STRING:
            return self.string()
        if kind == ARRAY:
            self._skip_array()
            return None
        return self.unpack(NUMBER_FORMATS[kind])[0]

    def _skip_array(self) -> None:
        kind, count = self.unpack("IQ")
        if count > MAX_ARRAY_ITEMS:
            raise ValueError("an absurdly long array")
        end = self._data.tell()
        if kind == STRING:
            for _ in range(count):
                end += LENGTH.size + LENGTH.unpack_from(self._data, end)[0]
        else:
            end += count * struct.calcsize(NUMBER_FORMATS[kind])
        self._data.seek(end)


def peek_header(path: Path) -> Header:
    """The header with neither its arrays nor its tensors."""
    check_is_data(path)
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            reader = _Reader(data)
            magic, version, _, count = reader.unpack("4sIQQ")
            if magic != b"GGUF" or version not in VERSIONS or count > MAX_ENTRIES:
                raise ValueError("no header of a known version")
            fields = {reader.string(): reader.value() for _ in range(count)}
    except (ValueError, LookupError, OverflowError, struct.error) as error:
        raise CheckpointError(f"{path} is truncated or damaged ({error}). {FETCH_AGAIN}") from error
    return Header(path, "", {key: value for key, value in fields.items() if value is not None}, {})
