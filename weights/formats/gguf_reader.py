"""The `gguf` package's reader, made quick over a vocabulary and safe over a damaged header."""

import struct
from pathlib import Path
from typing import Any

import numpy as np
from gguf import GGML_QUANT_SIZES, GGUFReader, GGUFValueType, ReaderField

from glasschat.weights.common.errors import CheckpointError

ARRAY_START = struct.Struct("<IQ")  # the items' type, and how many there are
TEXT_LENGTH = struct.Struct("<Q")


class BoundedReader(GGUFReader):
    """The package would loop for as long as a header says, and make NumPy arrays of each item."""

    def __init__(self, path: Path, max_entries: int, max_items: int) -> None:
        self._path = path
        self._max_entries = max_entries
        self._max_items = max_items
        self._arrays: dict[int, list[Any]] = {}  # by offset
        super().__init__(path)

    def values(self) -> dict[str, Any]:
        return {name: self._value(field) for name, field in self.fields.items()}

    def _value(self, field: ReaderField) -> Any:
        if field.types != [GGUFValueType.ARRAY]:
            return field.contents()
        key_and_type = field.parts[:3]
        return self._arrays[field.offset + sum(part.nbytes for part in key_and_type)]

    def _build_fields(self, offs: int, count: int) -> int:
        if max(self._get(8, np.uint64, 2)) > self._max_entries:
            raise ValueError("an absurd number of entries")
        self.data = np.asarray(self.data)  # type: ignore[assignment]  # slices faster
        return super()._build_fields(offs, count)

    def _get_field_parts(self, orig_offs: int, raw_type: int) -> Any:
        if int(raw_type) != GGUFValueType.ARRAY:
            return super()._get_field_parts(orig_offs, raw_type)
        self._arrays[orig_offs], end = self._read_array(orig_offs)
        return end - orig_offs, [], [], [GGUFValueType.ARRAY]

    def _read_array(self, start: int) -> tuple[list[Any], int]:
        """Its items, and where it ends."""
        data = self.data.data
        number, count = ARRAY_START.unpack_from(data, start)
        if count > self._max_items:
            raise ValueError("an absurdly long array")
        kind = GGUFValueType(number)
        end = start + ARRAY_START.size
        if kind in self.gguf_scalar_to_np:
            numbers = np.frombuffer(data, self.gguf_scalar_to_np[kind], count, end)
            return numbers.tolist(), end + numbers.nbytes
        items: list[Any] = []
        for _ in range(count):
            if kind == GGUFValueType.ARRAY:
                inner, end = self._read_array(end)
                items.append(inner)
                continue
            first = end + TEXT_LENGTH.size
            end = first + TEXT_LENGTH.unpack_from(data, end)[0]
            if end > len(data):
                raise ValueError("a text runs past the end of the file")
            items.append(str(data[first:end], "utf-8"))
        return items, end

    def _build_tensors(self, start_offs: int, fields: list[ReaderField]) -> None:
        for field in fields:
            *_, (kind,), _offset = field.parts
            if int(kind) not in GGML_QUANT_SIZES:
                raise CheckpointError(
                    f"{self._path} stores {field.name!r:.80} as tensor type {kind}, which is not "
                    "supported. Use another quantisation of the model."
                )
        super()._build_tensors(start_offs, fields)
