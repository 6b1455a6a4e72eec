"""The model in a GGUF file, described in the same terms as any other checkpoint."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from glasschat.weights.common.errors import CheckpointError
from glasschat.weights.contents import Weights
from glasschat.weights.files import stamp
from glasschat.weights.formats.gguf_architectures import ARCHITECTURES
from glasschat.weights.formats.gguf_assembly import assemble_gguf, viewed_shape
from glasschat.weights.formats.gguf_header import Header, Keys
from glasschat.weights.formats.gguf_keys import ModelKeys
from glasschat.weights.formats.gguf_parts import all_parts, first_part, shared_name
from glasschat.weights.formats.gguf_repairs import repaired
from glasschat.weights.formats.gguf_spec import describe_gguf
from glasschat.weights.tensors import STORAGE, DataFile, Stored, Tensor
lazy from glasschat.weights.formats.gguf_tensors import Quantised

NOT_MODELS = {
    ("general.type", "adapter"): "a LoRA adapter. Adapters in GGUF form are not supported: "
    "merge it into its model with `llama-export-lora`, and name the result",
    ("general.architecture", "controlvector"): "a control vector, which is not supported. "
    "Name the model's main GGUF file",
    ("general.architecture", "clip"): "a projector for images or sound, which is not supported. "
    "Name the model's main GGUF file",
}


def read_gguf_weights(file: Path) -> Weights:
    """`file` may be any part of a split model."""
    header = repaired(first_part(file))
    check_kind(header)
    parts = all_parts(header)
    files = [DataFile(part.path) for part in parts]
    for part in parts:
        if stamp(part.path) != part.stamp:
            raise CheckpointError(f"{part.path} changed while it was read. Load it again.")
    return replace(weights_in(parts, files), name=_name(header))


def weights_in(parts: Sequence[Header], files: Sequence[DataFile]) -> Weights:
    header = parts[0]
    stored: dict[str, Tensor] = {}
    for part, file in zip(parts, files, strict=True):
        for name, (kind, shape, offset) in part.tensors.items():
            stored[name] = _tensor(file, kind, viewed_shape(name, shape), offset)
    if len(getattr(stored.get("token_embd.weight"), "shape", ())) != 2:
        raise CheckpointError(
            f"{header.path} holds no language model. Name the model's main GGUF file."
        )
    spec = describe_gguf(header, stored)
    tensors = assemble_gguf(ModelKeys(header), spec, stored)
    return Weights(spec, tensors, tuple(part.path for part in parts), _own_precision(parts))


def check_kind(header: Header) -> None:
    for (key, value), what in NOT_MODELS.items():
        if header.fields.get(key) == value:
            raise CheckpointError(f"{header.path} is not a model but {what}.")
    if "general.architecture" in header.fields:
        Keys(header).choice("general.architecture", ARCHITECTURES)


def _name(header: Header) -> str:
    if header.path.name.startswith("sha256-"):  # how ollama names its files
        return str(header.fields.get("general.name", ""))
    return shared_name(header.path)


def _tensor(file: DataFile, kind: str, shape: list[int], offset: int) -> Tensor:
    if kind in STORAGE:
        return Stored(file, offset, kind, shape)
    return Quantised(file, offset, kind, shape)


def _own_precision(parts: Sequence[Header]) -> str:
    weights: Counter[str] = Counter()
    for part in parts:
        for name, (kind, shape, _) in part.tensors.items():
            if name.startswith("blk."):
                weights[kind] += math.prod(shape)
    ((commonest, _),) = weights.most_common(1)
    if commonest in STORAGE:
        return "exact"
    return "q8" if commonest in ("Q8_0", "Q6_K") else "q4"
