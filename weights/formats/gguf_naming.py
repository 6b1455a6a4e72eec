"""Which of a GGUF file's tensors make up each of ours."""

from collections.abc import Container

from glasschat.weights.formats.gguf_architectures import Architecture
from glasschat.weights.layers import Attention, LayerSpec
from glasschat.weights.spec import ModelSpec

# Our part → the file's parts, whose rows are stacked in this order.
PARTS = {
    "embedding": ("token_embd",),
    "positions": ("position_embd",),
    "layer_embedding": ("per_layer_token_embd",),
    "layer_projection": ("per_layer_model_proj",),
    "layer_projection_norm": ("per_layer_proj_norm",),
    "attention_norm": ("attn_norm",),
    "query_norm": ("attn_q_norm",),
    "key_norm": ("attn_k_norm",),
    "sinks": ("attn_sinks",),
    "attention_out": ("attn_output",),
    "attention_out_norm": ("post_attention_norm",),
    "delta_in": ("attn_qkv", "attn_gate"),
    "delta_rates": ("ssm_beta", "ssm_alpha"),
    "delta_norm": ("ssm_norm",),
    "delta_out": ("ssm_out",),
    "convolution_in": ("shortconv.in_proj",),
    "convolution": ("ssm_conv1d",),
    "convolution_out": ("shortconv.out_proj",),
    "mlp_norm": ("ffn_norm",),
    "mlp_in": ("ffn_gate", "ffn_up"),
    "mlp_out": ("ffn_down",),
    "mlp_out_norm": ("post_ffw_norm",),
    "router": ("ffn_gate_inp",),
    "shared_gate": ("ffn_gate_inp_shexp",),
    "experts_in": ("ffn_gate_exps", "ffn_up_exps"),
    "experts_out": ("ffn_down_exps",),
    "experts_norm": ("pre_ffw_norm_2",),
    "experts_out_norm": ("post_ffw_norm_2",),
    "dense_out_norm": ("post_ffw_norm_1",),
    "embedding_gate": ("inp_gate",),
    "embedding_out": ("proj",),
    "embedding_out_norm": ("post_norm",),
    "output_scale": ("layer_output_scale",),
    "final_norm": ("output_norm",),
    "head": ("output",),
}
PROJECTIONS = {"queries": "attn_q", "keys": "attn_k", "values": "attn_v"}
SHARED_EXPERT = {"mlp_in": ("ffn_gate_shexp", "ffn_up_shexp"), "mlp_out": ("ffn_down_shexp",)}
# A converter may have stacked these already.
FUSED = {
    "qkv": "attn_qkv",
    "delta_in": "attn_qkv_gate",
    "delta_rates": "ssm_beta_alpha",
    "experts_in": "ffn_gate_up_exps",
}
# Names that do not end as ours do.
IRREGULAR = {
    "step_offset": "ssm_dt.bias",
    "decay_rate": "ssm_a",
    "router_norm": "ffn_gate_inp.scale",
    "expert_scales": "ffn_down_exps.scale",
}


def source_names(
    name: str, spec: ModelSpec, architecture: Architecture, stored: Container[str] = ()
) -> list[str]:
    *number, part, kind = name.split(".")
    stem = f"blk.{number[0]}." if number else ""
    if part in IRREGULAR:
        return [stem + IRREGULAR[part]]
    if part in FUSED and (fused := f"{stem}{FUSED[part]}.{kind}") in stored:
        return [fused]
    parts = {**PARTS, **architecture.parts}
    if number:
        parts |= _layer_parts(spec.layers[int(number[0])])
    return [f"{stem}{source}.{kind}" for source in parts[part]]


def _layer_parts(layer: LayerSpec) -> dict[str, tuple[str, ...]]:
    parts: dict[str, tuple[str, ...]] = {}
    if isinstance(layer.mixer, Attention):  # the gate's rows lie among the queries'
        parts["qkv"] = tuple(PROJECTIONS[p] for p in layer.mixer.projections if p != "gate")
    if layer.experts and not layer.experts.own_norms:
        parts |= SHARED_EXPERT
    return parts
