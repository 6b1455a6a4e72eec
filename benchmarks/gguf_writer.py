"""Writes a model of any family as GGUF, for llama.cpp to run. Tensors pass through in bands."""

import json
import math
from collections.abc import Callable, Mapping
from pathlib import Path

import gguf
import numpy as np

from benchmarks.gguf_fields import (
    Fields,
    model_fields,
    rope_tensors,
    vocabulary_fields,
)
from benchmarks.gguf_layout import Lazy, lay_out
from glasschat.weights.checkpoint import open_checkpoint
from glasschat.weights.spec import ModelSpec
from glasschat.weights.tensors import Tensor

Kind = gguf.GGMLQuantizationType
type Kinds = Kind | Callable[[str], Kind]  # of every matrix, or of each by its name in the file
type Encoder = Callable[[np.ndarray, Kind], np.ndarray]
type Tensors = Mapping[str, np.ndarray | Lazy | None]

NEVER_QUANTISED = (".bias", "ffn_gate_inp.weight", "conv1d.weight", "shortconv.conv.weight")
BAND_VALUES = 1 << 24


def write_file(
    target: Path,
    fields: Fields,
    tensors: Tensors,
    kind: Kinds = Kind.F32,
    encode: Encoder = gguf.quantize,
) -> Path:
    """Fields and tensors that are None are left out."""
    writer = gguf.GGUFWriter(target, fields["general.architecture"])
    for key, value in fields.items():
        if type(value) is int:
            writer.add_uint32(key, value)
        elif value is not None and key != "general.architecture":
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    present = {name: _lazy(tensor) for name, tensor in tensors.items() if tensor is not None}
    kinds = {name: _kind(name, tensor, kind) for name, tensor in present.items()}
    for name, tensor in present.items():
        shape = gguf.quant_shape_to_byte_shape(tensor.shape, kinds[name])
        writer.add_tensor_info(name, shape, np.dtype(np.uint8), math.prod(shape), kinds[name])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    (file,) = writer.fout
    for name, tensor in present.items():
        writer.write_padding(file, file.tell())
        band = max(1, BAND_VALUES * tensor.height // math.prod(tensor.shape))
        for start in range(0, tensor.height, band):
            rows = tensor.rows(start, min(start + band, tensor.height))
            file.write((encode(rows, kinds[name]) if _is_matrix(name, tensor) else rows).tobytes())
    writer.write_padding(file, file.tell())
    writer.close()
    return target


def _lazy(tensor: np.ndarray | Lazy) -> Lazy:
    if isinstance(tensor, Lazy):
        return tensor
    rows = np.float32(tensor).reshape(-1, tensor.shape[-1])
    return Lazy(tensor.shape, len(rows), lambda start, stop: rows[start:stop])


def _is_matrix(name: str, tensor: Lazy) -> bool:
    return len(tensor.shape) > 1 and not name.endswith(NEVER_QUANTISED)


def _kind(name: str, tensor: Lazy, kind: Kinds) -> Kind:
    if not _is_matrix(name, tensor):
        return Kind.F32
    return kind(name) if callable(kind) else kind


def describe(
    spec: ModelSpec, tensors: Mapping[str, Tensor], rope: dict | None = None
) -> tuple[Fields, dict[str, Lazy]]:
    """All but the vocabulary. Without a config's `rope_parameters`, nothing is stretched."""
    rope = rope or {}
    rope = rope.get("full_attention", rope)
    factors = {name: _lazy(values) for name, values in rope_tensors(spec, rope).items()}
    return model_fields(spec, rope), factors | dict(lay_out(spec, tensors))


def _describe_folder(folder: Path) -> tuple[Fields, dict[str, Lazy]]:
    checkpoint = open_checkpoint(folder)
    config = json.loads((folder / "config.json").read_bytes())
    spec = checkpoint.spec
    fields, tensors = describe(spec, checkpoint.tensors, config.get("rope_parameters"))
    return fields | vocabulary_fields(folder, spec.vocab_size, config["eos_token_id"]), tensors


def convert(folder: Path) -> tuple[Fields, dict[str, np.ndarray]]:
    """A small checkpoint with a byte-level vocabulary, ready to be changed and written."""
    fields, tensors = _describe_folder(folder)
    return fields, {name: tensor.read() for name, tensor in tensors.items()}


def write_gguf(
    folder: Path, target: Path, kind: Kinds = Kind.F16, encode: Encoder = gguf.quantize
) -> Path:
    return write_file(target, *_describe_folder(folder), kind, encode)
