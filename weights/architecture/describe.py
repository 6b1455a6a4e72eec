"""From a config to a `ModelSpec`."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from glasschat.weights.architecture.blocks import layer_count, read_attention, rotates
from glasschat.weights.architecture.config import Config
from glasschat.weights.architecture.families import FAMILIES
from glasschat.weights.architecture.family import FULL, SLIDING, Family
from glasschat.weights.architecture.rotary import TRAINED, read_rotary, rope_settings
from glasschat.weights.layers import Activation, Attention, Dense, LayerSpec
from glasschat.weights.spec import ModelSpec

ACTIVATIONS: dict[str, Activation] = {
    "silu": "silu",
    "swish": "silu",
    "gelu": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_fast": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "relu": "relu",
}
# Switches that change the arithmetic, with the only value that we compute.
FIXED: dict[str, object] = {
    "is_causal": True,
    "pruned_heads": {},
    "transformers_weights": None,
    "scale_attn_weights": True,
    "scale_attn_by_inverse_layer_idx": False,
    "add_cross_attention": False,
    "use_bidirectional_attention": False,
    "rope_interleaved": False,
}
ATTENTION_KINDS = (FULL, SLIDING, "attention")  # the last is an older name of the first
LAYER_KEYS = {"head_dim", "num_key_value_heads"}  # what `per_layer_config` may change


def describe(config: Config) -> ModelSpec:
    family = config.choice("model_type", FAMILIES)
    config = config.with_defaults(family.defaults)
    config = config.with_values(
        {usual: config.get(own, family.defaults.get(own)) for usual, own in family.renamed.items()}
    )
    config = family.restate(config)
    for key, supported in FIXED.items():
        config.require(key, supported)

    width = config.size("hidden_size")
    layers = _layers(config, family)
    spec = ModelSpec(
        family=config.get("model_type"),
        vocab_size=config.size("vocab_size"),
        width=width,
        layers=tuple(layers),
        max_context=config.size("max_position_embeddings", 2048),
        norm_epsilon=config.number("rms_norm_eps", 1e-6),
        activation=config.choice("hidden_act", ACTIVATIONS, "silu"),
        tied_head=bool(config.get("tie_word_embeddings")),
        embedding_scale=width**0.5 if family.scaled_embedding else 1.0,
        parallel_block=bool(config.get("use_parallel_residual")),
        logit_cap=config.optional_number("final_logit_softcapping"),
    )
    if "router" not in family.naming.parts:
        config.require("num_local_experts", 0)
    mixers = spec.attention_layers.values()
    if any(mixer.rotary and mixer.rotary.long_frequencies for mixer in mixers):
        spec = replace(spec, long_context_from=rope_settings(config, sliding=False).size(TRAINED))
    return replace(spec, **family.traits, **family.read_traits(config))


def _layers(config: Config, family: Family) -> list[LayerSpec]:
    count = layer_count(config)
    dense_width = config.size("intermediate_size", 4 * config.size("hidden_size"))
    dense = replace(Dense(dense_width, bias=bool(config.get("mlp_bias"))), **family.dense_traits)
    usual = [SLIDING if family.slides(config, n) else FULL for n in range(count)]
    readers = {**dict.fromkeys(ATTENTION_KINDS), **family.other_mixers}
    changes = _changes_by_layer(config, family)
    layers: list[LayerSpec] = []
    for n, kind in enumerate(config.items("layer_types", count, usual)):
        if read_mixer := Config({"layer_types": kind}, config.file).choice("layer_types", readers):
            mixer = read_mixer(config)
        else:
            own = config.with_values(changes.get(n, {}))
            mixer = _attention(own, family, n, sliding=kind == SLIDING)
        layers.append(family.complete(config, LayerSpec(mixer, dense), layers))
    return layers


def _changes_by_layer(config: Config, family: Family) -> dict[int, Mapping[str, Any]]:
    if not family.heads_by_layer:
        config.require("per_layer_config", {})
    by_layer = config.section("per_layer_config")
    changes = {}
    for number in by_layer.values:
        if not re.fullmatch("[0-9]{1,4}", number):
            raise config.invalid("per_layer_config", "an object with layers' numbers as its keys")
        changes[int(number)] = by_layer.section(number).values
        for key in sorted(changes[int(number)].keys() - LAYER_KEYS):
            raise config.with_values({"per_layer_config": key}).unsupported(
                "per_layer_config", "Use another model."
            )
    return changes


def _attention(config: Config, family: Family, layer: int, *, sliding: bool) -> Attention:
    attention = replace(read_attention(config), **family.attention_traits)
    if rotates(config, layer) and not family.traits.get("learned_positions"):
        rotary = read_rotary(rope_settings(config, sliding=sliding), attention.head_width)
        attention = replace(attention, rotary=rotary)
    if sliding and config.get("sliding_window") and config.get("use_sliding_window", True):
        attention = replace(attention, window=config.size("sliding_window"))
    return attention
