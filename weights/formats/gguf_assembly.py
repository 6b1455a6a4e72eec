"""From a GGUF file's tensors to ours. Rows move whole, so quantised blocks stay as they are."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from glasschat.weights.assembly import stack_to
from glasschat.weights.common.errors import CheckpointError
from glasschat.weights.formats.gguf_keys import ANOTHER_FILE, ANOTHER_MODEL, ModelKeys
from glasschat.weights.formats.gguf_naming import source_names
from glasschat.weights.formats.gguf_rotary import FACTORS, LONG_FACTORS, SHORT_FACTORS
from glasschat.weights.spec import ModelSpec, layer_of, part_of
from glasschat.weights.tensors import Reordered, Sliced, Stacked, Tensor

# Of images, of sound, and of guessing further tokens, in files that ollama made.
OTHER_MODELS = ("v.", "mm.", "a.", "model.vision_tower.", "mtp.")


def viewed_shape(name: str, shape: list[int]) -> list[int]:
    """The same values as we shape them: matrices of two dimensions, and flat biases."""
    if name.endswith("_exps.bias"):
        return [math.prod(shape)]
    if len(shape) == 3 or name.endswith(".ffn_gate_inp_shexp.weight"):
        return [math.prod(shape[:-1]), *shape[-1:]]
    return shape


def assemble_gguf(
    keys: ModelKeys, spec: ModelSpec, stored: Mapping[str, Tensor]
) -> dict[str, Tensor]:
    """The file must hold the tensors that we compute with, and no others that matter."""
    shapes = spec.tensor_shapes()
    sources = {name: source_names(name, spec, keys.architecture, stored) for name in shapes}
    if spec.tied_head:
        sources["head.weight"] = sources["embedding.weight"]
    used = {source for names in sources.values() for source in names}
    harmless = _harmless(keys, spec)
    if unused := sorted(name for name in stored.keys() - used if not name.startswith(harmless)):
        raise CheckpointError(
            f"{keys.path} has the tensor {unused[0]!r:.80}, which is not supported. "
            + ANOTHER_MODEL
        )
    tensors = {}
    for name, shape in shapes.items():
        if missing := [source for source in sources[name] if source not in stored]:
            raise CheckpointError(f"{keys.path} lacks the tensor {missing[0]}. {ANOTHER_FILE}")
        parts = [stored[source] for source in sources[name]]
        if not _fit(name, parts, shape):
            raise CheckpointError(
                f"In {keys.path}, {' + '.join(sources[name])} should have the shape "
                f"{list(shape)}, by the file's own header. {ANOTHER_FILE}"
            )
        tensors[name] = _join(name, parts, spec, paired_rows=keys.architecture.paired_rows)
    return tensors


def _harmless(keys: ModelKeys, spec: ModelSpec) -> tuple[str, ...]:
    """Beginnings of the names of tensors that a pass has no use for."""
    names = [*OTHER_MODELS]
    if not spec.learned_positions:
        names += [FACTORS, SHORT_FACTORS, LONG_FACTORS]  # these are in the spec
    names += [f"blk.{n}." for n in range(len(spec.layers), keys.size("block_count"))]
    for n in spec.attention_layers.keys() - spec.caching_layers.keys():
        names += [f"blk.{n}.{part}.weight" for part in ("attn_k", "attn_v", "attn_k_norm")]
    return tuple(names)


def _fit(name: str, parts: Sequence[Tensor], shape: tuple[int, ...]) -> bool:
    if part_of(name) in ("mlp_in", "experts_in") and parts[0].shape != parts[-1].shape:
        return False
    return stack_to(parts, shape)


def _join(name: str, parts: Sequence[Tensor], spec: ModelSpec, *, paired_rows: bool) -> Tensor:
    part = part_of(name)
    if part == "experts_in" and len(parts) > 1:
        count, _ = spec.expert_counts(name)
        height = parts[0].shape[0] // count
        return Stacked([Sliced(half, n * height, height) for n in range(count) for half in parts])
    if part == "qkv":
        mixer = spec.attention_layers[layer_of(name)]
        if paired_rows:
            rows = np.arange(mixer.query_width + mixer.kv_width)
            order = rows.reshape(-1, mixer.head_width // 2, 2).swapaxes(1, 2)
            return _with_first_rows(_stack(parts), order.ravel())
        if mixer.gated:  # each head's queries are followed by its gate
            rows = np.arange(2 * mixer.query_width)
            order = rows.reshape(mixer.heads, 2, -1).swapaxes(0, 1)
            return _with_first_rows(_stack(parts), order.ravel())
    return _stack(parts)


def _stack(parts: Sequence[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else Stacked(parts)


def _with_first_rows(tensor: Tensor, order: np.ndarray) -> Tensor:
    return Reordered(tensor, np.append(order, np.arange(len(order), tensor.shape[0])))
