"""From the tensors that a checkpoint stores to those that the decoder uses."""

from collections.abc import Sequence

import numpy as np

from glasschat.weights.architecture.families import Naming
from glasschat.weights.common.errors import CheckpointError
from glasschat.weights.contents import Contents
from glasschat.weights.spec import ModelSpec
from glasschat.weights.tensors import STORAGE, Reordered, Sliced, Stacked, Tensor, Transposed

# Tied, these are one matrix, which a checkpoint may store under either name.
TIED_TO = {"head.weight": "embedding.weight", "embedding.weight": "head.weight"}


def assemble(contents: Contents) -> dict[str, Tensor]:
    spec = contents.spec
    tensors = {name: _gather(contents, name, shape) for name, shape in spec.tensor_shapes().items()}
    beyond = f"{len(spec.layers)}.attention_norm.weight"
    if contents.naming.source_names(beyond)[0] in contents.stored:
        raise _mismatch(contents, "has more layers than its config says")
    return tensors


def upright(tensor: Tensor, name: str, naming: Naming) -> Tensor:
    """With a row for each output, however the family stores it."""
    transposed = naming.layers_transposed and name[0].isdigit() and len(tensor.shape) == 2
    return Transposed(tensor) if transposed else tensor


def join(parts: Sequence[Tensor], name: str, spec: ModelSpec, naming: Naming) -> Tensor:
    """Our tensor, from the parts that the family keeps it in."""
    tensor = parts[0] if len(parts) == 1 else Stacked(parts)
    if ".qkv." in name and naming.qkv_by_head:
        order = np.arange(tensor.shape[0]).reshape(spec.heads, 3, -1).swapaxes(0, 1)
        return Reordered(tensor, order.ravel())
    return tensor


def split(tensor: Tensor, name: str, spec: ModelSpec, naming: Naming) -> list[Tensor]:
    """The reverse of `join`."""
    if ".qkv." in name and naming.qkv_by_head:
        order = np.arange(tensor.shape[0]).reshape(3, spec.heads, -1).swapaxes(0, 1)
        return [Reordered(tensor, order.ravel())]
    if len(naming.source_names(name)) == 1:
        return [tensor]
    if ".qkv." in name:
        heights = list(spec.attention_layers[int(name.partition(".")[0])].projections.values())
    else:
        heights = [tensor.shape[0] // 2] * 2
    return [Sliced(tensor, sum(heights[:n]), height) for n, height in enumerate(heights)]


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
    sources = naming.source_names(name)
    if name in TIED_TO and contents.spec.tied_head and sources[0] not in contents.stored:
        other = naming.source_names(TIED_TO[name])
        sources = other if other[0] in contents.stored else sources
    parts = []
    for source in sources:
        if source not in contents.stored:
            raise _mismatch(contents, f"lacks the tensor {source}{_namesake(contents, source)}")
        check_precision(contents.stored[source], f"In {_place(contents)}, {source}")
        parts.append(upright(contents.stored[source], name, naming))
    if not stack_to(parts, shape):
        found = " + ".join(f"{s} {list(p.shape)}" for s, p in zip(sources, parts, strict=True))
        problem = f"has the wrong shape in {found}: its config calls for {list(shape)}"
        raise _mismatch(contents, problem)
    return join(parts, name, contents.spec, naming)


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
