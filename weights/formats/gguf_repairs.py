"""Files in ollama's library that are right only with the repairs that ollama makes as it loads."""

from glasschat.weights.formats.gguf_dialects import translated
from glasschat.weights.formats.gguf_header import Header, Keys

VISION_TENSORS = ("v.", "mm.")
# Keys that only ollama's converter writes.
GEMMA3_MARKS = (
    "gemma3.mm.tokens_per_image",
    "gemma3.rope.global.freq_base",
    "gemma3.rope.local.freq_base",
    "tokenizer.ggml.add_padding_token",
    "tokenizer.ggml.add_unknown_token",
)
GEMMA3_EPSILON = "gemma3.attention.layer_norm_rms_epsilon"
GEMMA3_STRETCHED_CONTEXT = 131_072
GEMMA3_STRETCHED_LAYERS = (34, 48, 62)  # 4B to 27B, whose first files claim a context of 8k
GEMMA3_1B_LAYERS = 26
# Gemma has no system turn: that text opens the first of the user's.
GEMMA3_TEMPLATE = r"""
{{- bos_token }}
{%- set system = messages | selectattr("role", "eq", "system") | map(attribute="content") | list %}
{%- for message in messages if message.role != "system" %}
    {{- "<start_of_turn>" ~ ("model" if message.role == "assistant" else message.role) ~ "\n" }}
    {%- if loop.first and system %}{{ system | join("\n\n") ~ "\n\n" }}{% endif %}
    {{- message.content | trim ~ "<end_of_turn>\n" }}
{%- endfor %}
{%- if add_generation_prompt %}{{ "<start_of_turn>model\n" }}{% endif %}"""
LLAMA3_END_OF_TURN = 128_009


def repaired(header: Header) -> Header:
    architecture = header.fields.get("general.architecture")
    if architecture == "gemma3" and _is_ollamas_gemma3(header):
        return _repair_gemma3(translated(header))
    if architecture == "llama" and _is_llama3(header):
        return _repair_llama3(header)
    if architecture == "lfm2":
        return _repair_lfm2(translated(header))
    return translated(header)


def _is_ollamas_gemma3(header: Header) -> bool:
    return (
        any(key in header.fields for key in GEMMA3_MARKS)
        or any(name.startswith(VISION_TENSORS) for name in header.tensors)
        or GEMMA3_EPSILON not in header.fields
        or _has_tokens_without_rows(header)
    )


def _embedding_rows(header: Header) -> int | None:
    _, shape, _ = header.tensors.get("token_embd.weight", ("", [], 0))
    return shape[0] if shape else None


def _has_tokens_without_rows(header: Header) -> bool:
    tokens = header.fields.get("tokenizer.ggml.tokens")
    rows = _embedding_rows(header)
    return isinstance(tokens, list) and rows is not None and len(tokens) > rows


def _repair_gemma3(header: Header) -> Header:
    fields = dict(header.fields)
    fields.setdefault(GEMMA3_EPSILON, 1e-6)
    fields.setdefault("gemma3.rope.freq_base", 1e6)
    fields.setdefault("tokenizer.chat_template", GEMMA3_TEMPLATE)
    layers = fields.get("gemma3.block_count")
    context = Keys(header, "gemma3.").size("context_length")
    if context >= GEMMA3_STRETCHED_CONTEXT or layers in GEMMA3_STRETCHED_LAYERS:
        fields.setdefault("gemma3.rope.scaling.factor", 8.0)
    if layers == GEMMA3_1B_LAYERS:
        fields.pop("gemma3.final_logit_softcapping", None)  # Gemma 2's, written by mistake
    for key in ("tokenizer.ggml.tokens", "tokenizer.ggml.scores", "tokenizer.ggml.token_type"):
        if isinstance(fields.get(key), list):
            fields[key] = fields[key][: _embedding_rows(header)]  # tokens for images have no rows
    return header._replace(fields=fields)


def _repair_lfm2(header: Header) -> Header:
    """Some give the config's feed-forward width, from before the model narrows it."""
    if "blk.0.ffn_gate.weight" not in header.tensors:
        return header
    _, shape, _ = header.tensors["blk.0.ffn_gate.weight"]
    return header._replace(fields=header.fields | {"lfm2.feed_forward_length": shape[0]})


def _is_llama3(header: Header) -> bool:
    tokens = header.fields.get("tokenizer.ggml.tokens")
    if not isinstance(tokens, list) or len(tokens) <= LLAMA3_END_OF_TURN:
        return False
    return bool(tokens[LLAMA3_END_OF_TURN] == "<|eot_id|>")


def _repair_llama3(header: Header) -> Header:
    """The first conversions of Llama 3 named no pre-tokenizer."""
    fields = dict(header.fields)
    if fields.get("tokenizer.ggml.pre", "") in ("", "default"):
        fields["tokenizer.ggml.pre"] = "llama-bpe"
    return header._replace(fields=fields)
