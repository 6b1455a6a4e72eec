"""A model's tensors, named and laid out as llama.cpp's converter does it. Nothing is read yet."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from benchmarks.gguf_fields import architecture_of
from glasschat.weights.formats.gguf_architectures import ARCHITECTURES
from glasschat.weights.formats.gguf_naming import source_names
from glasschat.weights.layers import Attention, DeltaNet
from glasschat.weights.spec import EXPERT_MATRICES, ModelSpec, part_of
from glasschat.weights.tensors import Tensor

PAIRED_ROWS = ("llama", "mistral3", "granite", "granitemoe", "smollm3")


class Lazy(NamedTuple):
    """A tensor of the file. Experts' matrices count as one, for the numbering of rows."""

    shape: tuple[int, ...]
    height: int
    rows: Callable[[int, int], np.ndarray]

    def read(self) -> np.ndarray:
        return self.rows(0, self.height).reshape(self.shape)


def lay_out(spec: ModelSpec, tensors: Mapping[str, Tensor]) -> Iterator[tuple[str, Lazy]]:
    architecture = ARCHITECTURES[architecture_of(spec)]
    for name, tensor in tensors.items():
        if name == "head.weight" and spec.tied_head:
            continue
        targets = source_names(name, spec, architecture)
        pieces = _rows_of_pieces(spec, name, tensor.shape[0], len(targets))
        if part_of(name) == "qkv" and spec.family in ("gpt2", "gpt_neox", "phi3"):
            targets = [targets[0].replace("attn_q", "attn_qkv")]
            pieces = [np.concatenate(pieces)]
        for target, rows in zip(targets, pieces, strict=True):
            yield target, _piece(spec, name, tensor, rows)


def _piece(spec: ModelSpec, name: str, tensor: Tensor, rows: np.ndarray) -> Lazy:
    part = part_of(name)
    shape = (len(rows), *tensor.shape[1:])
    if part in EXPERT_MATRICES:
        count, _ = spec.expert_counts(name)
        shape = (count, shape[0] // count, *shape[1:])
    if part == "shared_gate":
        shape = shape[1:]

    def read(start: int, stop: int) -> np.ndarray:
        wanted = rows[start:stop]
        first = int(wanted.min())
        values = tensor.floats(first, int(wanted.max()) + 1)[wanted - first]
        if part == "delta_out":
            values = values[:, _tiled(_mixer(spec, name), tensor.shape[1])]
        return values + np.float32(spec.offset_of(name))

    return Lazy(shape, len(rows), read)


def _mixer(spec: ModelSpec, name: str):
    layer = name.partition(".")[0]
    return spec.layers[int(layer)].mixer if layer.isdigit() else None


def _rows_of_pieces(spec: ModelSpec, name: str, height: int, count: int) -> list[np.ndarray]:
    """Which of our rows each of the file's tensors takes."""
    rows = np.arange(height)
    mixer = _mixer(spec, name)
    match part_of(name), mixer:
        case "qkv", Attention():
            return _projections(mixer, rows, paired=architecture_of(spec) in PAIRED_ROWS)
        case "experts_in", _:
            halves = rows.reshape(spec.expert_counts(name)[0], 2, -1)
            return [halves[:, 0].ravel(), halves[:, 1].ravel()]
        case "delta_in", DeltaNet():
            return [_channels(mixer), mixer.channels + _tiled(mixer, mixer.value_width)]
        case "convolution", DeltaNet():
            return [_channels(mixer)]
        case "delta_rates" | "step_offset" | "decay_rate", DeltaNet():
            return [piece[_tiled(mixer, mixer.value_heads)] for piece in np.split(rows, count)]
    return np.split(rows, count)


def _projections(mixer: Attention, rows: np.ndarray, *, paired: bool) -> list[np.ndarray]:
    ends = np.cumsum(list(mixer.projections.values()))
    pieces = dict(zip(mixer.projections, np.split(rows, ends[:-1]), strict=True))
    if mixer.gated:
        by_head = [pieces["queries"], pieces.pop("gate")]
        pieces["queries"] = np.hstack([p.reshape(mixer.heads, -1) for p in by_head]).ravel()
    for name in ("queries", "keys") if paired else ():
        # llama.cpp wants each rotated pair in neighbouring rows.
        head, row = np.divmod(np.arange(len(pieces[name])), mixer.head_width)
        half = mixer.head_width // 2
        pieces[name] = pieces[name][head * mixer.head_width + row % 2 * half + row // 2]
    return list(pieces.values())


def _tiled(mixer: DeltaNet, size: int) -> np.ndarray:
    """The first value head of each key head, then the second of each, and so on."""
    if mixer.tiled:
        return np.arange(size)
    grouped = np.arange(size).reshape(mixer.key_heads, -1, size // mixer.value_heads)
    return grouped.swapaxes(0, 1).ravel()


def _channels(mixer: DeltaNet) -> np.ndarray:
    unmoved = 2 * mixer.key_width
    return np.append(np.arange(unmoved), unmoved + _tiled(mixer, mixer.value_width))
