"""How to talk to a GGUF model: by what is inside the file."""

from glasschat.weights.contents import TextSetup
from glasschat.weights.formats.gguf_header import Header, Keys
from glasschat.weights.formats.gguf_vocabulary import Vocabulary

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


def text_in_header(header: Header, vocabulary: Vocabulary) -> TextSetup:
    suggested = Keys(header, "general.sampling.")
    generation = {
        name: suggested.get(key) for key, name in SAMPLING_KEYS.items() if key in suggested.values
    }
    if suppressed := header.fields.get("tokenizer.ggml.suppress_tokens"):
        generation["suppress_tokens"] = suppressed
    notices = list(vocabulary.notices)
    if unapplied := [key for key in UNAPPLIED_SAMPLING_KEYS if suggested.get(key)]:
        notices.append(f"Suggested by this file, but not applied: {', '.join(unapplied)}.")
    return TextSetup(
        tokenizer_json=vocabulary.tokenizer.to_str(),
        special_tokens=vocabulary.special_tokens,
        end_ids=vocabulary.end_ids,
        chat_template=_template(header, vocabulary),
        generation=generation,
        notices=tuple(notices),
    )


def stored_template(header: Header) -> str | None:
    template = str(header.fields.get("tokenizer.chat_template", ""))
    # It may be only the name of one that is built into llama.cpp.
    return template if "{{" in template else None


def _template(header: Header, vocabulary: Vocabulary) -> str | None:
    template = stored_template(header)
    if template is None or not vocabulary.adds_bos:
        return template
    # llama.cpp opens a chat with BOS as it does any text, whether or not the template writes it.
    writes_bos = "bos_token" in template or vocabulary.special_tokens["bos_token"] in template
    return template if writes_bos else BOS_FIRST + template
