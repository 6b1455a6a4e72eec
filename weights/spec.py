"""The one description of a model that the rest of glasschat works from."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Literal

Activation = Literal["silu", "gelu", "gelu_tanh", "relu"]


@dataclass(frozen=True)
class Rotary:
    """Rotary positions, with any context stretching already applied."""

    frequencies: tuple[float, ...]  # radians a position, for each rotated pair of a head
    amplitude: float = 1.0
    long_frequencies: tuple[float, ...] = ()  # used past `ModelSpec.long_context_from`


@dataclass(frozen=True)
class LayerSpec:
    rotary: Rotary | None
    window: int | None = None  # how many tokens a token sees, itself included


@dataclass(frozen=True)
class ModelSpec:
    family: str
    vocab_size: int
    width: int
    layers: tuple[LayerSpec, ...]
    heads: int
    kv_heads: int
    head_width: int
    mlp_width: int
    max_context: int
    norm_epsilon: float
    activation: Activation
    attention_scale: float
    tied_head: bool
    norm: Literal["rms", "layer"] = "rms"
    norm_offset: float = 0.0  # added to every norm's stored weights
    gated: bool = True
    qkv_bias: bool = False
    attention_out_bias: bool = False
    mlp_bias: bool = False
    learned_positions: bool = False
    embedding_scale: float = 1.0
    query_key_norm: bool = False
    output_norms: bool = False  # norms after attention and feed-forward, too
    parallel_block: bool = False  # attention and feed-forward read the same input
    attention_cap: float | None = None
    logit_cap: float | None = None
    long_context_from: int | None = None

    @property
    def query_width(self) -> int:
        return self.heads * self.head_width

    @property
    def kv_width(self) -> int:
        return self.kv_heads * self.head_width

    @property
    def parameters(self) -> int:
        return sum(self.parameters_by_part().values())

    def parameters_by_part(self) -> dict[str, int]:
        counts: Counter[str] = Counter()
        for name, shape in self.tensor_shapes().items():
            part = name.split(".")[-2]
            if not (part == "head" and self.tied_head):
                counts["norms" if part.endswith("norm") else part] += math.prod(shape)
        return counts

    def tensor_shapes(self) -> dict[str, tuple[int, ...]]:
        """Every tensor by our name. A matrix has a row per output."""
        shapes: dict[str, tuple[int, ...]] = {"embedding.weight": (self.vocab_size, self.width)}
        if self.learned_positions:
            shapes["positions.weight"] = (self.max_context, self.width)

        def part(name: str, bias: bool, *shape: int) -> None:
            shapes[f"{name}.weight"] = shape
            if bias:
                shapes[f"{name}.bias"] = shape[:1]

        centred = self.norm == "layer"
        for n in range(len(self.layers)):
            part(f"{n}.attention_norm", centred, self.width)
            part(f"{n}.qkv", self.qkv_bias, self.query_width + 2 * self.kv_width, self.width)
            part(f"{n}.attention_out", self.attention_out_bias, self.width, self.query_width)
            part(f"{n}.mlp_norm", centred, self.width)
            part(f"{n}.mlp_in", self.mlp_bias, self.mlp_width * (1 + self.gated), self.width)
            part(f"{n}.mlp_out", self.mlp_bias, self.width, self.mlp_width)
            if self.query_key_norm:
                part(f"{n}.query_norm", False, self.head_width)
                part(f"{n}.key_norm", False, self.head_width)
            if self.output_norms:
                part(f"{n}.attention_out_norm", False, self.width)
                part(f"{n}.mlp_out_norm", False, self.width)
        part("final_norm", centred, self.width)
        part("head", False, self.vocab_size, self.width)
        return shapes

    def matrix_shapes(self) -> dict[str, tuple[int, ...]]:
        """The parts that the decoder multiplies by, in the order of use."""
        return {
            name.removesuffix(".weight"): shape
            for name, shape in self.tensor_shapes().items()
            if len(shape) == 2 and name not in ("embedding.weight", "positions.weight")
        }
