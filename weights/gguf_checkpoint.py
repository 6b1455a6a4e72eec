"""A GGUF model by its path: a file, any part of a split one, or a manifest in ollama's store."""

from dataclasses import replace
from pathlib import Path

from glasschat.weights.common.errors import CheckpointError
from glasschat.weights.contents import TextSetup, Weights
from glasschat.weights.formats.gguf_header import peek_header
from glasschat.weights.formats.gguf_model import read_gguf_weights
from glasschat.weights.formats.gguf_parts import first_part
from glasschat.weights.formats.gguf_repairs import repaired
from glasschat.weights.formats.gguf_text import stored_template, text_in_header
from glasschat.weights.formats.gguf_vocabulary import read_vocabulary
from glasschat.weights.ollama.layers import choose_template, with_layers
from glasschat.weights.sources.names import gguf_parts
from glasschat.weights.sources.ollama import read_manifest

NO_TEMPLATE = (
    "This model brings no usable chat template: without --chat-template it only continues text."
)


def read_gguf(path: Path) -> Weights:
    manifest = read_manifest(path)
    if manifest is None:
        return read_gguf_weights(path)
    if "adapter" in manifest.layers:
        raise CheckpointError(
            f"{manifest.name} has an ADAPTER, and adapters in GGUF form are not supported. "
            "Run it in ollama, and use --server."
        )
    return replace(read_gguf_weights(manifest.blob("model")), name=manifest.name)


def read_gguf_text(path: Path) -> TextSetup:
    manifest = read_manifest(path)
    header = repaired(first_part(manifest.blob("model") if manifest else path))
    vocabulary = read_vocabulary(header)
    text = text_in_header(header, vocabulary)
    if manifest:
        text = with_layers(text, manifest, vocabulary)
    if text.chat_template is None:
        return replace(text, notices=(*text.notices, NO_TEMPLATE))
    return text


def has_chat_template(path: Path) -> bool:
    """Whether `read_gguf_text` would find one, without the seconds that a vocabulary takes."""
    manifest = read_manifest(path)
    file = manifest.blob("model") if manifest else path.with_name(gguf_parts(path.name)[0])
    template = stored_template(repaired(peek_header(file)))
    if manifest:
        template, _ = choose_template(manifest, template, has_bos=False)
    return template is not None
