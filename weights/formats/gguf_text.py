"""How to talk to a GGUF model: by what is inside the file, and what ollama keeps beside it."""

from dataclasses import replace
from pathlib import Path

from glasschat.weights.contents import TextSetup
from glasschat.weights.formats.gguf_header import Header, Keys, peek_header
from glasschat.weights.formats.gguf_parts import first_part
from glasschat.weights.formats.gguf_repairs import repaired
from glasschat.weights.formats.gguf_vocabulary import Vocabulary, read_vocabulary
from glasschat.weights.formats.ollama_layers import choose_template, with_layers
from glasschat.weights.sources.names import gguf_parts
from glasschat.weights.sources.ollama import read_manifest

SAMPLING_KEYS = {
    "temp": "temperature",
    "top_k": "top_k",
    "top_p": "top_p",
    "min_p": "min_p",
    "penalty_repeat": "repetition_penalty",
}
UNAPPLIED_SAMPLING_KEYS = ("xtc_probability", "mirostat")
# The comment's line break lets the template's own first line begin a line.
BOS_FIRST = "{{ bos_token }}{# #}\n"
NO_TEMPLATE = (
    "This model brings no usable chat template: without --chat-template it only continues text."
)


def read_gguf_text(path: Path) -> TextSetup:
    """`path` is a GGUF file, any part of a split one, or a manifest in ollama's store."""
    manifest = read_manifest(path)
    header = repaired(first_part(manifest.blob("model") if manifest else path))
    vocabulary = read_vocabulary(header)
    suggested = Keys(header, "general.sampling.")
    generation = {
        name: suggested.get(key) for key, name in SAMPLING_KEYS.items() if key in suggested.values
    }
    if suppressed := header.fields.get("tokenizer.ggml.suppress_tokens"):
        generation["suppress_tokens"] = suppressed
    notices = list(vocabulary.notices)
    if unapplied := [key for key in UNAPPLIED_SAMPLING_KEYS if suggested.get(key)]:
        notices.append(f"Suggested by this file, but not applied: {', '.join(unapplied)}.")
    text = TextSetup(
        tokenizer_json=vocabulary.tokenizer.to_str(),
        special_tokens=vocabulary.special_tokens,
        end_ids=vocabulary.end_ids,
        chat_template=_template(header, vocabulary),
        generation=generation,
        notices=tuple(notices),
    )
    if manifest:
        text = with_layers(text, manifest, vocabulary)
    if text.chat_template is None:
        return replace(text, notices=(*text.notices, NO_TEMPLATE))
    return text


def has_chat_template(path: Path) -> bool:
    """Whether `read_gguf_text` would find one, without the seconds that a vocabulary takes."""
    manifest = read_manifest(path)
    file = manifest.blob("model") if manifest else path.with_name(gguf_parts(path.name)[0])
    template = _stored_template(repaired(peek_header(file)))
    if manifest:
        template, _ = choose_template(manifest, template, has_bos=False)
    return template is not None


def _stored_template(header: Header) -> str | None:
    template = str(header.fields.get("tokenizer.chat_template", ""))
    # It may be only the name of one that is built into llama.cpp.
    return template if "{{" in template else None


def _template(header: Header, vocabulary: Vocabulary) -> str | None:
    template = _stored_template(header)
    if template is None or not vocabulary.adds_bos:
        return template
    # llama.cpp opens a chat with BOS as it does any text, whether or not the template writes it.
    writes_bos = "bos_token" in template or vocabulary.special_tokens["bos_token"] in template
    return template if writes_bos else BOS_FIRST + template
