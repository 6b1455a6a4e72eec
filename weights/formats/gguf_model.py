"""The model in a GGUF file, described in the same terms as any other checkpoint."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from glasschat.weights.architecture.families import FAMILIES
from glasschat.weights.architecture.naming import Naming
from glasschat.weights.assembly import stack_to
from glasschat.weights.common.errors import CheckpointError
from glasschat.weights.contents import Contents
from glasschat.weights.files import stamp
from glasschat.weights.formats.gguf_header import Header, Keys
from glasschat.weights.formats.gguf_parts import all_parts, first_part, shared_name
from glasschat.weights.formats.gguf_repairs import repaired
from glasschat.weights.formats.gguf_spec import (
    ANOTHER_MODEL,
    ARCHITECTURES,
    ROPE_TENSORS,
    describe_gguf,
)
from glasschat.weights.sources.ollama import read_manifest
from glasschat.weights.spec import ModelSpec
from glasschat.weights.tensors import STORAGE, DataFile, Reordered, Stored, Tensor

PERMUTED = ("llama", "smollm3")
NOT_MODELS = {
    ("general.type", "adapter"): "a LoRA adapter. Adapters in GGUF form are not supported: "
    "merge it into its model with `llama-export-lora`, and name the result",
    ("general.architecture", "controlvector"): "a control vector, which is not supported. "
    "Name the model's main GGUF file",
    ("general.architecture", "clip"): "a projector for images or sound, which is not supported. "
    "Name the model's main GGUF file",
}
PARTS = {
    "embedding": ("token_embd",),
    "positions": ("position_embd",),
    "attention_norm": ("attn_norm",),
    "qkv": ("attn_q", "attn_k", "attn_v"),
    "query_norm": ("attn_q_norm",),
    "key_norm": ("attn_k_norm",),
    "attention_out": ("attn_output",),
    "attention_out_norm": ("post_attention_norm",),
    "mlp_norm": ("ffn_norm",),
    "mlp_in": ("ffn_gate", "ffn_up"),
    "mlp_out": ("ffn_down",),
    "mlp_out_norm": ("post_ffw_norm",),
    "final_norm": ("output_norm",),
    "head": ("output",),
}


def read_gguf(path: Path) -> Contents:
    """`path` is a GGUF file, any part of a split one, or a manifest in ollama's store."""
    manifest = read_manifest(path)
    if manifest and "adapter" in manifest.layers:
        raise CheckpointError(
            f"{manifest.name} has an ADAPTER, and adapters in GGUF form are not supported. "
            "Run it in ollama, and use --server."
        )
    header = repaired(first_part(manifest.blob("model") if manifest else path))
    _check_kind(header)
    parts = all_parts(header)
    stored: dict[str, Tensor] = {}
    for part in parts:
        file = DataFile(part.path)
        if stamp(part.path) != part.stamp:
            raise CheckpointError(f"{part.path} changed while it was read. Load it again.")
        stored |= {name: _tensor(file, *entry) for name, entry in part.tensors.items()}
    if len(getattr(stored.get("token_embd.weight"), "shape", ())) != 2:
        raise CheckpointError(f"{path} holds no language model. Name the model's main GGUF file.")
    spec = describe_gguf(header, stored)
    naming = _naming(spec, stored)
    _check_tensors(header.path, spec, naming, stored)
    if spec.family in PERMUTED:
        Keys(header, f"{spec.family}.").require(
            "rope.dimension_count", spec.attention_layers[0].head_width
        )
        stored = {name: _unpermute(name, tensor, spec) for name, tensor in stored.items()}
    files = tuple(part.path for part in parts)
    name = manifest.name if manifest else _name(header)
    return Contents(spec, naming, stored, files, _own_precision(parts), name)


def _check_kind(header: Header) -> None:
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
    from glasschat.weights.formats.gguf_tensors import Quantised

    return Quantised(file, offset, kind, shape)


def _naming(spec: ModelSpec, stored: Mapping[str, Tensor]) -> Naming:
    parts = dict(PARTS)
    if "blk.0.attn_qkv.weight" in stored:
        parts["qkv"] = ("attn_qkv",)
    if not FAMILIES[spec.family].dense_traits.get("gated", True) or spec.family == "phi3":
        parts["mlp_in"] = ("ffn_up",)
    return Naming(parts, "blk.{}.")


def _check_tensors(
    path: Path, spec: ModelSpec, naming: Naming, stored: Mapping[str, Tensor]
) -> None:
    """The file must hold the tensors that we compute with, and no others."""
    shapes = spec.tensor_shapes()
    if spec.tied_head:
        del shapes["head.weight"]
    used = {source for name in shapes for source in naming.source_names(name)}
    if not spec.learned_positions:
        used.update(ROPE_TENSORS)
    if unused := sorted(stored.keys() - used):
        raise CheckpointError(
            f"{path} has the tensor {unused[0]!r:.80}, which is not supported. {ANOTHER_MODEL}"
        )
    advice = "Use another GGUF file of the model."
    for name, shape in shapes.items():
        sources = naming.source_names(name)
        if missing := [source for source in sources if source not in stored]:
            raise CheckpointError(f"{path} lacks the tensor {missing[0]}. {advice}")
        if not stack_to([stored[source] for source in sources], shape):
            raise CheckpointError(
                f"In {path}, {' + '.join(sources)} should have the shape {list(shape)}, "
                f"by the file's own header. {advice}"
            )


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


def _unpermute(name: str, tensor: Tensor, spec: ModelSpec) -> Tensor:
    """GGUF rotates neighbouring rows together; we rotate a head's two halves."""
    mixer = spec.attention_layers[0]
    rotated_rows = {
        "attn_q": mixer.query_width,
        "attn_k": mixer.kv_width,
        "attn_qkv": mixer.query_width + mixer.kv_width,
    }
    count = rotated_rows.get(name.split(".")[-2])
    if count is None:
        return tensor
    order = np.arange(count).reshape(-1, mixer.head_width // 2, 2).swapaxes(1, 2)
    return Reordered(tensor, np.append(order, np.arange(count, tensor.shape[0])))
