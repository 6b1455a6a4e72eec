"""A GGUF file's header. The `gguf` package takes seconds over a vocabulary, so it is read once."""

import json
from pathlib import Path
from typing import Any, NamedTuple

from glasschat.weights import disk_cache
from glasschat.weights.errors import CheckpointError
from glasschat.weights.files import REPAIR, begins_with, check_is_data, stamp

MAX_ARRAY_ITEMS = 1 << 21
MAX_ENTRIES = 1 << 16


class Header(NamedTuple):
    fields: dict[str, Any]
    tensors: dict[str, tuple[str, list[int], int]]  # type, shape, offset


def read_header(path: Path) -> Header:
    check_is_data(path)
    if not begins_with(path, b"GGUF"):
        raise CheckpointError(
            f"{path} is not a GGUF file. Name a .gguf file, or a folder that holds config.json."
        )
    cached = disk_cache.folder("headers") / disk_cache.digest(stamp(path))
    content = disk_cache.read(cached)
    if content is None:
        content = json.dumps(_parse(path)).encode()
        disk_cache.write(cached, content)
    return Header(*json.loads(content))


def _parse(path: Path) -> Header:
    import numpy as np
    from gguf import GGUFReader, GGUFValueType

    class BoundedReader(GGUFReader):
        """The package would loop for as long as a damaged header tells it to."""

        def _build_fields(self, offs: int, count: int) -> int:
            if max(self._get(8, np.uint64, 2)) > MAX_ENTRIES or self.byte_order != "I":
                raise ValueError("an absurd number of entries, or big-endian data")
            self.data = np.asarray(self.data)  # type: ignore[assignment]  # slices faster
            return super()._build_fields(offs, count)

        def _get_field_parts(self, orig_offs: int, raw_type: int) -> Any:
            is_array = int(raw_type) == GGUFValueType.ARRAY
            if is_array and self._get(orig_offs + 4, np.uint64)[0] > MAX_ARRAY_ITEMS:
                raise ValueError("an absurdly long array")
            return super()._get_field_parts(orig_offs, raw_type)

    try:
        reader = BoundedReader(path)
        fields = {name: field.contents() for name, field in reader.fields.items()}
    except (ValueError, IndexError, KeyError, OverflowError, RecursionError) as error:
        raise CheckpointError(f"{path} is truncated or damaged ({error}). {REPAIR}") from error
    tensors = {
        tensor.name: (tensor.tensor_type.name, tensor.shape[::-1].tolist(), int(tensor.data_offset))
        for tensor in reader.tensors
    }
    return Header(fields, tensors)
