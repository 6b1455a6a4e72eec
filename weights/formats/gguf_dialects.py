"""ollama's converter spells some keys and tensors in its own way. These become llama.cpp's."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from glasschat.weights.formats.gguf_header import Header, Keys


@dataclass(frozen=True)
class Dialect:
    architecture: str  # llama.cpp's name
    keys: Mapping[str, str] = field(default_factory=dict)
    defaults: Mapping[str, Any] = field(default_factory=dict)
    tensors: Mapping[str, str] = field(default_factory=dict)  # names, without "blk.N."
    pre_tokenizer: str | None = None  # where the file names none


YARN_KEYS = {
    "rope.scaling.beta_fast": "rope.scaling.yarn_beta_fast",
    "rope.scaling.beta_slow": "rope.scaling.yarn_beta_slow",
    "rope.scaling.extrapolation_factor": "rope.scaling.yarn_ext_factor",
}
STEP_OFFSET = {"ssm_dt": "ssm_dt.bias"}
DIALECTS = {
    "gemma3": Dialect(
        "gemma3",
        keys=YARN_KEYS
        | {"rope.global.freq_base": "rope.freq_base", "rope.local.freq_base": "rope.freq_base_swa"},
    ),
    "gemma4": Dialect("gemma4", tensors={"ffn_gate_inp.per_expert_scale": "ffn_down_exps.scale"}),
    "gptoss": Dialect(
        "gpt-oss",
        defaults={"rope.scaling.type": "yarn"},
        tensors={
            "attn_out.weight": "attn_output.weight",
            "attn_out.bias": "attn_output.bias",
            "attn_sinks": "attn_sinks.weight",
            "ffn_norm.weight": "post_attention_norm.weight",
        },
        pre_tokenizer="gpt-4o",
    ),
    "lfm2": Dialect(
        "lfm2", tensors={"output_norm.weight": "token_embd_norm.weight"}, pre_tokenizer="lfm2"
    ),
    "mistral3": Dialect(
        "mistral3",
        keys=YARN_KEYS
        | {
            "rope.scaling.mscale_all_dim": "rope.scaling.yarn_log_multiplier",
            "rope.scaling_beta": "attention.temperature_scale",
        },
        pre_tokenizer="tekken",
    ),
    "olmo3": Dialect("olmo2"),
    "qwen35": Dialect("qwen35", tensors=STEP_OFFSET),
    "qwen35moe": Dialect("qwen35moe", tensors=STEP_OFFSET),
}


def translated(header: Header) -> Header:
    """A file in llama.cpp's own spelling comes through unchanged."""
    dialect = DIALECTS.get(str(header.fields.get("general.architecture")))
    if dialect is None:
        return header
    prefix = f"{header.fields['general.architecture']}."
    fields = {key: value for key, value in header.fields.items() if not key.startswith(prefix)}
    for key, value in {**dialect.defaults, **Keys(header, prefix).values}.items():
        fields[f"{dialect.architecture}.{dialect.keys.get(key, key)}"] = value
    fields["general.architecture"] = dialect.architecture
    if dialect.pre_tokenizer and fields.get("tokenizer.ggml.pre", "") in ("", "default"):
        fields["tokenizer.ggml.pre"] = dialect.pre_tokenizer
    if dialect.architecture == fields.get("tokenizer.ggml.pre") == "gemma4":
        fields["tokenizer.ggml.model"] = "gemma4"  # ollama calls it "llama"
    tensors = {}
    for name, entry in header.tensors.items():
        own = name.split(".", 2)[-1] if name.startswith("blk.") else name
        tensors[name.removesuffix(own) + dialect.tensors.get(own, own)] = entry
    return header._replace(fields=fields, tensors=tensors)
