"""How one family of models differs from Llama."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from glasschat.weights.architecture.config import Config
from glasschat.weights.architecture.naming import LLAMA_PARTS, Naming
from glasschat.weights.layers import LayerSpec, Mixer

LLAMA_NAMING = Naming(LLAMA_PARTS)
FULL = "full_attention"
SLIDING = "sliding_attention"
GROUPED_KEYS = frozenset({"num_key_value_heads", "head_dim", "rope_theta"})
WINDOW_KEYS = frozenset({"sliding_window", "layer_types"})


@dataclass(frozen=True)
class Family:
    class_name: str  # of its language model in transformers
    naming: Naming = LLAMA_NAMING
    defaults: Mapping[str, Any] = field(default_factory=dict)  # for keys that a config leaves out
    renamed: Mapping[str, str] = field(default_factory=dict)  # the usual key → this family's
    optional_keys: frozenset[str] = frozenset()  # those of `OPTIONAL_KEYS` that mean something here
    traits: Mapping[str, Any] = field(default_factory=dict)  # fixed fields of the ModelSpec
    attention_traits: Mapping[str, Any] = field(default_factory=dict)
    dense_traits: Mapping[str, Any] = field(default_factory=dict)
    scaled_embedding: bool = False
    rope_by_layer_kind: bool = False
    heads_by_layer: bool = False  # whether `per_layer_config` may give layers their own
    # Whether a layer has a sliding window, where the config has no `layer_types`.
    slides: Callable[[Config, int], bool] = lambda config, layer: False
    # Entries of `layer_types` that are not attention, and how to read each.
    other_mixers: Mapping[str, Callable[[Config], Mixer]] = field(default_factory=dict)
    # Restates in the usual keys what the family says in a way of its own.
    restate: Callable[[Config], Config] = lambda config: config
    # Adds to a layer what the usual keys cannot say. It is given the layers before it too.
    complete: Callable[[Config, LayerSpec, list[LayerSpec]], LayerSpec] = (
        lambda config, layer, earlier: layer
    )
    # Fields of the ModelSpec that follow from keys of the family's own.
    read_traits: Callable[[Config], Mapping[str, Any]] = lambda config: {}
