"""Writes a GGUF file of random weights, of any size, without making them as floats first."""

import math
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import gguf
import numpy as np

from benchmarks.gguf_layout import Lazy
from benchmarks.gguf_writer import Kind, write_file

POOL_VALUES = 1 << 22
SCALE_OFFSETS = {Kind.Q8_0: 0, Kind.Q4_0: 0, Kind.Q6_K: 208}  # of a block's float16 scale
UNIT_EXPONENT = 127  # of an MXFP4 block


class Random(NamedTuple):
    """A matrix that makes its inputs `gain` times as large."""

    shape: tuple[int, ...]
    kind: Kind
    gain: float = 1


type Stored = Random | np.ndarray


class Shape(NamedTuple):
    architecture: str
    keys: dict[str, Any]
    tensors: dict[str, Stored]


def _set_scales(blocks: np.ndarray, kind: Kind, scales: np.ndarray) -> None:
    if kind == Kind.MXFP4:
        blocks[:, 0] = UNIT_EXPONENT + np.log2(np.abs(scales)).round()
    else:
        start = SCALE_OFFSETS[kind]
        blocks[:, start : start + 2] = scales.astype("<f2")[:, None].view(np.uint8)


@lru_cache(16)
def _pool(kind: Kind, deviation: float) -> np.ndarray:
    """Blocks to draw from, [block, bytes], whose values have about that standard deviation."""
    random = np.random.default_rng(0)
    values, size = gguf.GGML_QUANT_SIZES[kind]
    if values == 1:
        floats = random.standard_normal((POOL_VALUES, 1), np.float32) * np.float32(deviation)
        return gguf.quantize(floats.reshape(-1, 1024), kind).view(np.uint8).reshape(-1, size)
    blocks = random.integers(256, size=(POOL_VALUES // values, size), dtype=np.uint8)
    if kind == Kind.Q8_0:
        blocks[blocks == 0x80] = 0  # codes stop at -127
    trial = blocks[:1000].copy()
    _set_scales(trial, kind, np.ones(len(trial)))
    scale = deviation / gguf.dequantize(trial, kind).std()
    scales = scale * random.uniform(0.7, 1.3, len(blocks))
    if kind != Kind.Q8_0:
        scales *= random.choice([-1, 1], len(blocks))  # their codes are not centred on zero
    _set_scales(blocks, kind, scales)
    return blocks


def _ready_made(tensor: Random, random: np.random.Generator) -> Lazy:
    """Its rows come as the file stores them."""
    *heights, columns = tensor.shape

    def rows(start: int, stop: int) -> np.ndarray:
        pool = _pool(tensor.kind, tensor.gain / math.sqrt(columns))
        count = (stop - start) * columns // gguf.GGML_QUANT_SIZES[tensor.kind][0]
        return pool[random.integers(len(pool), size=count)]

    return Lazy(tensor.shape, math.prod(heights), rows)


def _vocabulary(size: int) -> dict[str, Any]:
    tokens = [*gguf.vocab.bytes_to_unicode().values(), "Ġt", "<|endoftext|>"]
    end = len(tokens) - 1
    tokens += [f"Ġt{number}" for number in range(len(tokens), size)]
    kinds = [int(gguf.TokenType.NORMAL)] * size
    kinds[end] = int(gguf.TokenType.CONTROL)
    return {
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "gpt-2",
        "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.token_type": kinds,
        "tokenizer.ggml.merges": ["Ġ t"],
        "tokenizer.ggml.eos_token_id": end,
    }


def write_random(target: Path, shape: Shape) -> None:
    fields = {"general.architecture": shape.architecture}
    fields |= {f"{shape.architecture}.{key}": value for key, value in shape.keys.items()}
    fields |= _vocabulary(shape.tensors["token_embd.weight"].shape[0])
    random = np.random.default_rng(0)
    matrices = {name: t for name, t in shape.tensors.items() if isinstance(t, Random)}
    tensors = shape.tensors | {name: _ready_made(t, random) for name, t in matrices.items()}
    unfinished = target.with_suffix(".part")
    write_file(unfinished, fields, tensors, lambda name: matrices[name].kind, lambda rows, _: rows)
    unfinished.rename(target)
