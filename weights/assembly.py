"""From the tensors that a checkpoint stores to those that the decoder uses."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from glasschat.weights.architecture.naming import Naming
from glasschat.weights.common.errors import CheckpointError
from glasschat.weights.contents import Contents
from glasschat.weights.expert_tensors import Flattened
from glasschat.weights.layers import Attention, DeltaNet
from glasschat.weights.spec import EXPERT_MATRICES, ModelSpec, layer_of, part_of
from glasschat.weights.tensors import (
    STORAGE,
    InMemory,
    Reordered,
    Sliced,
    Stacked,
    Tensor,
    Transposed,
)

# Tied, these are one matrix, which a checkpoint may store under either name.
TIED_TO = {"head.weight": "embedding.weight", "embedding.weight": "head.weight"}


def assemble(contents: Contents) -> dict[str, Tensor]:
    spec = contents.spec
    tensors = {name: _gather(contents, name, shape) for name, shape in spec.tensor_shapes().items()}
    beyond = contents.naming.layer.format(len(spec.layers))
    if any(name.startswith(beyond) for name in contents.stored):
        raise _mismatch(contents, "has more layers than its config says")
    return tensors


def source_names(name: str, spec: ModelSpec, naming: Naming) -> list[str]:
    """What the family calls the parts of one of our tensors."""
    sources = naming.source_names(name)
    if part_of(name) == "qkv":  # some layers make no values, or no keys either
        return sources[: len(_qkv_heights(_attention_of(name, spec)))]
    return sources


def stored_names(contents: Contents, name: str) -> list[str]:
    """Those names, or the others that this checkpoint may have used instead."""
    spec = contents.spec
    naming = contents.naming
    sources = source_names(name, spec, naming)
    if sources[0] in contents.stored:
        return sources
    if name in TIED_TO and spec.tied_head:
        other = naming.source_names(TIED_TO[name])
        return other if other[0] in contents.stored else sources
    if part_of(name) in naming.separate_experts:
        count, _ = spec.expert_counts(name)
        return naming.separate_expert_names(name, count)
    return sources


def unused_names(spec: ModelSpec, naming: Naming) -> set[str]:
    """A layer that reads another's cache may still store what would have filled its own."""
    names: set[str] = set()
    for n in spec.attention_layers.keys() - spec.caching_layers.keys():
        names.update(naming.source_names(f"{n}.qkv.weight")[1:])
        names.update(naming.source_names(f"{n}.key_norm.weight"))
    return names


def upright(tensor: Tensor, name: str, naming: Naming) -> Tensor:
    """With a row for each output, however the family stores it."""
    dimensions = len(tensor.shape)
    is_bias = name.endswith(".bias")
    if part_of(name) in EXPERT_MATRICES and dimensions == (2 if is_bias else 3):
        return Flattened(tensor, transposed=naming.experts_transposed and not is_bias)
    if part_of(name) == "convolution" and dimensions == 3:
        return Flattened(tensor)
    transposed = naming.layers_transposed and name[0].isdigit() and dimensions == 2
    return Transposed(tensor) if transposed else tensor


def join(parts: Sequence[Tensor], name: str, spec: ModelSpec, naming: Naming) -> Tensor:
    """Our tensor, from the parts that the family keeps it in."""
    tensor = parts[0] if len(parts) == 1 else Stacked(parts)
    order = _row_order(name, tensor.shape[0], spec, naming)
    return tensor if order is None else Reordered(tensor, order)


def split(tensor: Tensor, name: str, spec: ModelSpec, naming: Naming) -> list[Tensor]:
    """The reverse of `join`."""
    order = _row_order(name, tensor.shape[0], spec, naming)
    if order is not None:
        tensor = Reordered(tensor, np.argsort(order))
    if len(source_names(name, spec, naming)) == 1:
        return [tensor]
    heights = _part_heights(name, tensor.shape[0], spec)
    return [Sliced(tensor, sum(heights[:n]), height) for n, height in enumerate(heights)]


def _attention_of(name: str, spec: ModelSpec) -> Attention:
    mixer = spec.layers[layer_of(name)].mixer
    assert isinstance(mixer, Attention)
    return mixer


def _qkv_heights(mixer: Attention) -> list[int]:
    heights = mixer.projections
    heights["queries"] += heights.pop("gate", 0)  # they are stored as one
    return list(heights.values())


def _part_heights(name: str, rows: int, spec: ModelSpec) -> list[int]:
    if part_of(name) == "qkv":
        return _qkv_heights(_attention_of(name, spec))
    if part_of(name) == "delta_in":
        mixer = spec.layers[layer_of(name)].mixer
        assert isinstance(mixer, DeltaNet)
        return [mixer.channels, mixer.value_width]
    return [rows // 2] * 2


def _row_order(name: str, rows: int, spec: ModelSpec, naming: Naming) -> NDArray[np.int32] | None:
    """Which stored row each of ours is, if they are not in the same order."""
    if part_of(name) == "experts_in" and naming.experts_interleaved:
        count, _ = spec.expert_counts(name)
        return np.arange(rows, dtype=np.int32).reshape(count, -1, 2).swapaxes(1, 2).ravel()
    if part_of(name) != "qkv":
        return None
    mixer = _attention_of(name, spec)
    if not (naming.qkv_by_head or mixer.gated):
        return None
    # Each head has its query and gate together, or its query, key and value.
    together = 2 if mixer.gated else 3
    order = np.arange(rows, dtype=np.int32)
    by_head = order[: together * mixer.query_width]
    by_head[:] = by_head.reshape(mixer.heads, together, -1).swapaxes(0, 1).flatten()
    return order


def stack_to(parts: Sequence[Tensor], shape: tuple[int, ...]) -> bool:
    """Whether their rows together make up a tensor of that shape."""
    stackable = all(len(part.shape) == len(shape) and part.shape[1:] == shape[1:] for part in parts)
    return stackable and sum(part.shape[0] for part in parts) == shape[0]


def check_precision(tensor: Tensor, described: str) -> None:
    if tensor.dtype not in STORAGE:
        raise CheckpointError(
            f"{described} is stored as {tensor.dtype}, which is not supported. "
            "Use weights in float32, float16 or bfloat16, or a GGUF file."
        )


def _gather(contents: Contents, name: str, shape: tuple[int, ...]) -> Tensor:
    naming = contents.naming
    sources = stored_names(contents, name)
    parts = []
    for source in sources:
        if source not in contents.stored:
            raise _mismatch(contents, f"lacks the tensor {source}{_namesake(contents, source)}")
        check_precision(contents.stored[source], f"In {_place(contents)}, {source}")
        parts.append(upright(contents.stored[source], name, naming))
    if not stack_to(parts, shape):
        shapes = [f"{source} {list(contents.stored[source].shape)}" for source in sources]
        found = " + ".join([*shapes[:3], "…"] if shapes[3:] else shapes)
        problem = f"has the wrong shape in {found}: its config calls for {list(shape)}"
        raise _mismatch(contents, problem)
    tensor = join(parts, name, contents.spec, naming)
    if part_of(name) == "decay_rate":  # stored as the logarithm of its size
        return InMemory(-np.exp(tensor.floats()))
    return tensor


def _namesake(contents: Contents, source: str) -> str:
    for name in contents.stored:
        if name.endswith(f".{source}"):
            return f" (it has {name!r:.100}, a naming that is not supported)"
    return ""


def _place(contents: Contents) -> str:
    first, *others = contents.files
    return f"the checkpoint in {first.parent}" if others else str(first)


def _mismatch(contents: Contents, problem: str) -> CheckpointError:
    return CheckpointError(
        f"The model does not match its config: {_place(contents)} {problem}. "
        "Check that the config and the weights belong together."
    )
