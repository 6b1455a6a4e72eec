"""The one description of a model that the rest of glasschat works from."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import ClassVar, Literal

from glasschat.weights.layers import Activation, Attention, Experts, LayerSpec, Shapes, part

type Kind = Literal["decoder", "encoder", "encoder-decoder"]
# Rows of these are looked up, and never multiplied by.
TABLES = ("embedding", "positions", "layer_embedding", "token_types", "position_bias")
EXPERT_MATRICES = ("experts_in", "experts_out")


def part_of(name: str) -> str:
    """The "qkv" of "3.qkv" or "3.qkv.bias"."""
    return name.removesuffix(".weight").removesuffix(".bias").rpartition(".")[2]


def layer_of(name: str) -> int:
    """The 3 of "3.qkv"."""
    return int(name.partition(".")[0])


@dataclass(frozen=True)
class ModelSpec:
    kind: ClassVar[Kind] = "decoder"  # the others are in `encoders/`
    family: str
    vocab_size: int
    width: int
    layers: tuple[LayerSpec, ...]
    max_context: int
    norm_epsilon: float
    activation: Activation
    tied_head: bool
    norm: Literal["rms", "layer"] = "rms"
    norm_offset: float = 0.0  # added to the stored weights of norms
    learned_positions: bool = False
    embedding_scale: float = 1.0
    input_norms: bool = True  # before each mixer and feed-forward
    output_norms: bool = False  # after each
    residual_scale: float = 1.0  # of what each adds to the residual stream
    parallel_block: bool = False  # both read the same input
    layer_embedding_width: int = 0  # of a second embedding, which differs for each layer
    scaled_layers: bool = False  # a learned factor on the residual stream after each layer
    logit_scale: float = 1.0
    logit_cap: float | None = None
    long_context_from: int | None = None

    @property
    def attention_layers(self) -> dict[int, Attention]:
        mixers = (layer.mixer for layer in self.layers)
        return {n: mixer for n, mixer in enumerate(mixers) if isinstance(mixer, Attention)}

    @property
    def caching_layers(self) -> dict[int, Attention]:
        """Those that store keys and values of their own."""
        return {n: mixer for n, mixer in self.attention_layers.items() if mixer.cache_of is None}

    @property
    def expert_layers(self) -> dict[int, Experts]:
        return {n: layer.experts for n, layer in enumerate(self.layers) if layer.experts}

    @property
    def heads(self) -> int:
        """The most in any attention layer."""
        return max((mixer.heads for mixer in self.attention_layers.values()), default=0)

    @property
    def cached_values_per_token(self) -> int:
        return sum(2 * mixer.kv_width for mixer in self.caching_layers.values())

    @property
    def parameters(self) -> int:
        return sum(self.parameters_by_part().values())

    @property
    def active_parameters(self) -> int:
        """Without the experts that a token does not choose."""
        idle = 0
        for name, shape in self.tensor_shapes().items():
            count, chosen = self.expert_counts(name)
            idle += math.prod(shape) // count * (count - chosen)
        return self.parameters - idle

    def is_long(self, length: int) -> bool:
        """Whether a text of that length is turned by LongRoPE's other angles."""
        return length > (self.long_context_from or length)

    def parameters_by_part(self) -> dict[str, int]:
        counts: Counter[str] = Counter()
        for name, shape in self.tensor_shapes().items():
            kind = part_of(name)
            if not (kind == "head" and self.tied_head):
                counts["norms" if kind.endswith("norm") else kind] += math.prod(shape)
        return counts

    def offset_of(self, name: str) -> float:
        """What to add to a stored vector. DeltaNet's own norm is stored as it is used."""
        is_norm = name.endswith("norm.weight") and part_of(name) != "delta_norm"
        return self.norm_offset if is_norm else 0.0

    def expert_counts(self, matrix: str) -> tuple[int, int]:
        """How many matrices are stacked under this name, and how many of them a token uses."""
        if part_of(matrix) not in EXPERT_MATRICES:
            return 1, 1
        experts = self.expert_layers[layer_of(matrix)]
        return experts.count, experts.chosen

    def tensor_shapes(self) -> Shapes:
        """Every tensor by our name."""
        shapes = part("embedding", self.vocab_size, self.width)
        if self.learned_positions:
            shapes |= part("positions", self.max_context, self.width)
        if self.layer_embedding_width:
            for_all_layers = len(self.layers) * self.layer_embedding_width
            shapes |= part("layer_embedding", self.vocab_size, for_all_layers)
            shapes |= part("layer_projection", for_all_layers, self.width)
            shapes |= part("layer_projection_norm", self.layer_embedding_width)
        for n, layer in enumerate(self.layers):
            shapes |= {f"{n}.{name}": shape for name, shape in self._layer_shapes(layer).items()}
        return shapes | self._norm("final_norm") | part("head", self.vocab_size, self.width)

    def _norm(self, name: str) -> Shapes:
        return part(name, self.width, bias=self.norm == "layer")

    def _layer_shapes(self, layer: LayerSpec) -> Shapes:
        shapes: Shapes = {}
        if self.input_norms:
            shapes |= self._norm("attention_norm") | self._norm("mlp_norm")
        for block in (layer.mixer, layer.dense, layer.experts):
            if block:
                shapes |= block.shapes(self.width)
        if self.output_norms:
            shapes |= self._norm("attention_out_norm") | self._norm("mlp_out_norm")
        if self.layer_embedding_width:
            shapes |= part("embedding_gate", self.layer_embedding_width, self.width)
            shapes |= part("embedding_out", self.width, self.layer_embedding_width)
            shapes |= self._norm("embedding_out_norm")
        if self.scaled_layers:
            shapes |= part("output_scale", 1)
        return shapes

    def matrix_shapes(self) -> Shapes:
        """The parts that the decoder multiplies by."""
        return {
            name.removesuffix(".weight"): shape
            for name, shape in self.tensor_shapes().items()
            if len(shape) == 2 and part_of(name) not in (*TABLES, "convolution")
        }

    def vector_names(self) -> list[str]:
        """The small tensors: biases, norms, and the filters of convolutions."""
        return [
            name
            for name, shape in self.tensor_shapes().items()
            if len(shape) == 1 or part_of(name) == "convolution"
        ]
