"""From a GGUF header to a `ModelSpec`."""

from collections.abc import Mapping
from dataclasses import replace

from glasschat.weights.architecture.blocks import MAX_EXPERTS
from glasschat.weights.formats.gguf_architectures import SHARED_WIDTH
from glasschat.weights.formats.gguf_header import Header, Keys
from glasschat.weights.formats.gguf_keys import ANOTHER_FILE, ModelKeys
from glasschat.weights.formats.gguf_mixers import describe_mixers
from glasschat.weights.formats.gguf_rotary import LONG_FACTORS, trained_length
from glasschat.weights.layers import Attention, Dense, Experts, LayerSpec, Mixer
from glasschat.weights.spec import ModelSpec
from glasschat.weights.tensors import Tensor

DENSE_WIDTH = "feed_forward_length"
EXPERT_WIDTH = "expert_feed_forward_length"
EPSILONS = {"rms": "attention.layer_norm_rms_epsilon", "layer": "attention.layer_norm_epsilon"}
# Converters copy these from a config whether or not a layer has a use for them.
SPARE = {DENSE_WIDTH, EXPERT_WIDTH, SHARED_WIDTH, "expert_used_count", *EPSILONS.values()}
SOFTMAX = 1  # of expert_gating_func
ROTATED_WEIGHTS = "prism.hadamard.version"


def describe_gguf(header: Header, stored: Mapping[str, Tensor]) -> ModelSpec:
    if ROTATED_WEIGHTS in header.fields:
        raise Keys(header).unsupported(ROTATED_WEIGHTS, ANOTHER_FILE)
    keys = ModelKeys(header)
    architecture = keys.architecture
    if keys.get("pooling_type", 0) not in (0, -1):
        raise keys.unsupported("pooling_type", "It is an embedding model: use one that writes.")
    keys.require("attention.causal", True)

    width = keys.size("embedding_length")
    mixers = describe_mixers(keys, stored)
    layers = tuple(_layer(keys, stored, mixer, n) for n, mixer in enumerate(mixers))
    usual_scale = width**0.5 if architecture.scaled_embedding else 1.0
    spec = ModelSpec(
        family=_family(keys, layers),
        vocab_size=stored["token_embd.weight"].shape[0],
        width=width,
        layers=layers,
        max_context=keys.size("context_length"),
        norm_epsilon=keys.number(EPSILONS[architecture.traits.get("norm", "rms")]),
        activation="silu",
        tied_head="output.weight" not in stored,
        embedding_scale=keys.optional_number("embedding_scale") or usual_scale,
        residual_scale=keys.optional_number("residual_scale") or 1.0,
        parallel_block=bool(keys.get("use_parallel_residual")),
        layer_embedding_width=keys.optional_size("embedding_length_per_layer_input") or 0,
        scaled_layers="blk.0.layer_output_scale.weight" in stored,
        logit_scale=1 / (keys.optional_number("logit_scale") or 1),
        logit_cap=keys.optional_number("final_logit_softcapping"),
        long_context_from=trained_length(keys) if LONG_FACTORS in stored else None,
    )
    keys.refuse_unread(SPARE)
    return replace(spec, **architecture.traits)


def _layer(keys: ModelKeys, stored: Mapping[str, Tensor], mixer: Mixer, n: int) -> LayerSpec:
    experts = _experts(keys, n)
    if experts is None or experts.own_norms:
        width = keys.size_of_layer(DENSE_WIDTH, n)
        bias = "blk.0.ffn_down.bias" in stored
        return LayerSpec(mixer, Dense(width, bias=bias, **keys.architecture.dense_traits), experts)
    if experts.shared_gate or keys.get(SHARED_WIDTH):
        return LayerSpec(mixer, Dense(keys.size(SHARED_WIDTH)), experts)
    return LayerSpec(mixer, None, experts)


def _experts(keys: ModelKeys, n: int) -> Experts | None:
    count = keys.optional_size("expert_count", most=MAX_EXPERTS)
    if count is None:
        return None
    keys.require("expert_gating_func", SOFTMAX)
    return Experts(
        count,
        chosen=keys.size("expert_used_count", most=count),
        width=keys.size_of_layer(EXPERT_WIDTH if keys.get(EXPERT_WIDTH) else DENSE_WIDTH, n),
        normalised=bool(keys.get("norm_top_k_prob", True)),
        **keys.architecture.expert_traits,
    )


def _family(keys: ModelKeys, layers: tuple[LayerSpec, ...]) -> str:
    """GGUF has one name for some pairs of families."""
    architecture = keys.architecture
    if architecture.family_with_experts and layers[0].experts:
        return architecture.family_with_experts
    slides = any(isinstance(layer.mixer, Attention) and layer.mixer.window for layer in layers)
    if architecture.family_with_windows and slides:
        return architecture.family_with_windows
    return architecture.family
