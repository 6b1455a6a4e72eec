"""The kinds of layer, and the tensors of each. A layer is a mixer and then a feed-forward."""

from dataclasses import dataclass
from typing import Literal

type Activation = Literal[
    "silu", "gelu", "gelu_tanh", "quick_gelu", "relu", "sigmoid", "softplus", "exp"
]
type Shapes = dict[str, tuple[int, ...]]


def part(name: str, *shape: int, bias: bool = False) -> Shapes:
    """A matrix has a row for each output."""
    shapes = {f"{name}.weight": shape}
    if bias:
        shapes[f"{name}.bias"] = shape[:1]
    return shapes


@dataclass(frozen=True)
class Rotary:
    """Rotary positions, with any context stretching already applied."""

    frequencies: tuple[float, ...]  # radians a position, for each rotated pair of a head
    amplitude: float = 1.0
    long_frequencies: tuple[float, ...] = ()  # used past `ModelSpec.long_context_from`
    # Queries alone are scaled by 1 + growth · log(1 + position // growth_period).
    growth: float = 0.0
    growth_period: int = 1


@dataclass(frozen=True)
class Attention:
    heads: int
    kv_heads: int
    head_width: int
    scale: float
    rotary: Rotary | None = None
    window: int | None = None  # how many tokens a token sees, itself included
    cap: float | None = None
    qkv_bias: bool = False
    out_bias: bool = False
    query_key_norm: Literal["head", "whole"] | None = None  # what is normed as one
    value_norm: bool = False  # by head, with no weights
    values_from_keys: bool = False
    cache_of: int | None = None  # the earlier layer whose keys and values it reads
    gated: bool = False  # a sigmoid gate on what the heads gathered
    sinks: bool = False  # a learned score for each head, whose share goes nowhere

    @property
    def query_width(self) -> int:
        return self.heads * self.head_width

    @property
    def kv_width(self) -> int:
        return self.kv_heads * self.head_width

    @property
    def projections(self) -> dict[str, int]:
        """What the rows of `qkv` give, in order."""
        widths = {"queries": self.query_width}
        if self.gated:
            widths["gate"] = self.query_width
        if self.cache_of is None:
            widths["keys"] = self.kv_width
            if not self.values_from_keys:
                widths["values"] = self.kv_width
        return widths

    def shapes(self, width: int) -> Shapes:
        shapes = part("qkv", sum(self.projections.values()), width, bias=self.qkv_bias)
        shapes |= part("attention_out", width, self.query_width, bias=self.out_bias)
        if self.query_key_norm:
            whole = self.query_key_norm == "whole"
            shapes |= part("query_norm", self.query_width if whole else self.head_width)
            if self.cache_of is None:
                shapes |= part("key_norm", self.kv_width if whole else self.head_width)
        if self.sinks:
            shapes |= part("sinks", self.heads)
        return shapes


@dataclass(frozen=True)
class DeltaNet:
    """Gated DeltaNet: each head keeps one matrix from keys to values, in place of a cache."""

    key_heads: int
    value_heads: int
    key_head_width: int
    value_head_width: int
    kernel_size: int  # of the convolution that comes first
    tiled: bool = False  # value heads take the key heads in turn, and not in groups

    @property
    def key_width(self) -> int:
        return self.key_heads * self.key_head_width

    @property
    def value_width(self) -> int:
        return self.value_heads * self.value_head_width

    @property
    def channels(self) -> int:
        return 2 * self.key_width + self.value_width

    def shapes(self, width: int) -> Shapes:
        return (
            # Queries, keys, values, gate.
            part("delta_in", self.channels + self.value_width, width)
            # How strongly each head writes, then its time step.
            | part("delta_rates", 2 * self.value_heads, width)
            | part("convolution", self.channels, self.kernel_size)
            | part("step_offset", self.value_heads)
            | part("decay_rate", self.value_heads)  # negative
            | part("delta_norm", self.value_head_width)
            | part("delta_out", width, self.value_width)
        )


@dataclass(frozen=True)
class ShortConvolution:
    channels: int
    kernel_size: int
    bias: bool = False

    def shapes(self, width: int) -> Shapes:
        return (
            # The gate before, the gate after, and the signal.
            part("convolution_in", 3 * self.channels, width, bias=self.bias)
            | part("convolution", self.channels, self.kernel_size, bias=self.bias)
            | part("convolution_out", width, self.channels, bias=self.bias)
        )


type Mixer = Attention | DeltaNet | ShortConvolution


@dataclass(frozen=True)
class Dense:
    width: int
    gated: bool = True  # `mlp_in` has the gate's rows, then as many more
    bias: bool = False

    def shapes(self, width: int) -> Shapes:
        rows = 2 * self.width if self.gated else self.width
        shapes = part("mlp_in", rows, width, bias=self.bias)
        return shapes | part("mlp_out", width, self.width, bias=self.bias)


@dataclass(frozen=True)
class Experts:
    """Gated feed-forwards, of which a token uses a few. Their matrices are stacked in order."""

    count: int
    chosen: int
    width: int
    normalised: bool = True  # the chosen experts' shares add up to one
    bias: bool = False  # the router's too
    limit: float | None = None  # clamps both halves, and adds one to the half that is gated
    shared_gate: bool = False  # a sigmoid gate on the dense block beside them
    own_norms: bool = False  # router, experts and dense block are each normed apart
    scaled: bool = False  # a learned factor for each expert

    def shapes(self, width: int) -> Shapes:
        shapes = part("router", self.count, width, bias=self.bias)
        shapes |= part("experts_in", self.count * 2 * self.width, width, bias=self.bias)
        shapes |= part("experts_out", self.count * width, self.width, bias=self.bias)
        if self.shared_gate:
            shapes |= part("shared_gate", 1, width)
        if self.own_norms:
            for name in ("router_norm", "experts_norm", "experts_out_norm", "dense_out_norm"):
                shapes |= part(name, width)
        if self.scaled:
            shapes |= part("expert_scales", self.count)
        return shapes


@dataclass(frozen=True)
class LayerSpec:
    mixer: Mixer
    dense: Dense | None
    experts: Experts | None = None
