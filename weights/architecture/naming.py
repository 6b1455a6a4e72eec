"""What a family calls its tensors, and how it lays them out."""

from collections.abc import Mapping
from dataclasses import dataclass, field

type Parts = Mapping[str, tuple[str, ...]]


class Parameter(str):
    """The name of a tensor itself, where most names are of a module with a weight and a bias."""


LLAMA_PARTS: dict[str, tuple[str, ...]] = {
    "embedding": ("embed_tokens",),
    "attention_norm": ("input_layernorm",),
    "qkv": ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
    "query_norm": ("self_attn.q_norm",),
    "key_norm": ("self_attn.k_norm",),
    "attention_out": ("self_attn.o_proj",),
    "mlp_norm": ("post_attention_layernorm",),
    "mlp_in": ("mlp.gate_proj", "mlp.up_proj"),
    "mlp_out": ("mlp.down_proj",),
    "final_norm": ("norm",),
    "head": ("lm_head",),
}
OUTPUT_NORM_PARTS = LLAMA_PARTS | {
    "attention_out_norm": ("post_attention_layernorm",),
    "mlp_norm": ("pre_feedforward_layernorm",),
    "mlp_out_norm": ("post_feedforward_layernorm",),
}


def expert_parts(module: str) -> dict[str, tuple[str, ...]]:
    """All the experts of a layer in two tensors, as transformers holds them."""
    return {
        "experts_in": (Parameter(f"{module}.gate_up_proj"),),
        "experts_out": (Parameter(f"{module}.down_proj"),),
    }


@dataclass(frozen=True)
class Naming:
    """Our part → the checkpoint's parts, whose rows are stacked in this order."""

    parts: Parts
    layer: str = "layers.{}."
    # Present or not, according to which class saved the checkpoint.
    prefixes: tuple[str, ...] = ("language_model.", "model.", "language_model.")
    layers_transposed: bool = False
    qkv_by_head: bool = False  # rows run query, key, value for one head, then for the next
    aliases: Mapping[str, str] = field(default_factory=dict)  # a piece of a name → the usual one
    # For checkpoints that store each expert apart. The braces take its number.
    separate_experts: Parts = field(default_factory=dict)
    experts_transposed: bool = False
    experts_interleaved: bool = False  # a row of the gate, then a row of the other half

    def source_names(self, name: str) -> list[str]:
        *layer, part, kind = name.split(".")
        stem = self.layer.format(*layer) if layer else ""
        return [stem + _tensor_name(source, kind) for source in self.parts[part]]

    def separate_expert_names(self, name: str, count: int) -> list[str]:
        layer, part, kind = name.split(".")
        return [
            self.layer.format(layer) + _tensor_name(source.format(expert), kind)
            for expert in range(count)
            for source in self.separate_experts[part]
        ]

    def without_prefix(self, stored_name: str) -> str:
        for prefix in self.prefixes:
            stored_name = stored_name.removeprefix(prefix)
        for alias, usual in self.aliases.items():
            stored_name = stored_name.replace(alias, usual)
        return stored_name


def _tensor_name(source: str, kind: str) -> str:
    if not isinstance(source, Parameter):
        return f"{source}.{kind}"
    return str(source) if kind == "weight" else f"{source}_{kind}"
