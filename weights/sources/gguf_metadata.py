"""The start of a GGUF file as it downloads: its keys and its list of tensors, without gigabytes."""

import struct
from collections.abc import Iterator
from pathlib import Path

from gguf import GGMLQuantizationType

from glasschat.weights.formats.gguf_header import Header, without_padding
from glasschat.weights.formats.gguf_reader import HeaderReader

KINDS = {kind.value: kind.name for kind in GGMLQuantizationType}
TENSOR_COUNT_OFFSET = 8


def without_tensors(chunks: Iterator[bytes]) -> bytes:
    """A file of its own, for the tokenizer. Raises ValueError for anything but GGUF."""
    reader = HeaderReader(chunks)
    reader.fields(with_arrays=False)
    content = reader.bytes_read
    struct.pack_into("<Q", content, TENSOR_COUNT_OFFSET, 0)
    return bytes(content)


def header_of(chunks: Iterator[bytes], name: Path) -> Header:
    """Raises ValueError for anything but GGUF."""
    reader = HeaderReader(chunks)
    fields = reader.fields()
    tensors = {}
    for tensor in reader.tensors():
        if not tensor.shape or 0 in tensor.shape:
            raise ValueError("it lists an empty tensor")
        if tensor.kind not in KINDS:
            raise ValueError(f"it has the unknown tensor type {tensor.kind}")
        tensors[tensor.name] = KINDS[tensor.kind], without_padding(tensor.shape), tensor.offset
    return Header(name, "", fields, tensors)
