"""What ollama keeps beside a GGUF file: a template, parameters, a system prompt and messages."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from glasschat.weights.contents import TextSetup
from glasschat.weights.formats.gguf_vocabulary import Vocabulary
from glasschat.weights.ollama.go_syntax import UnsupportedTemplateError
from glasschat.weights.ollama.go_to_jinja import literal
from glasschat.weights.ollama.template import GoTemplate
from glasschat.weights.sources.ollama import Manifest

# ollama's names, with transformers' name and ollama's default.
SAMPLING = {
    "temperature": ("temperature", 0.8),
    "top_k": ("top_k", 40),
    "top_p": ("top_p", 0.9),
    "min_p": ("min_p", 0.0),
    "typical_p": ("typical_p", 1.0),
    "repeat_penalty": ("repetition_penalty", 1.0),
}
# The other parameters that change what ollama writes.
UNAPPLIED = ("presence_penalty", "frequency_penalty", "repeat_last_n", "seed", "num_ctx")


def with_layers(text: TextSetup, manifest: Manifest, vocabulary: Vocabulary) -> TextSetup:
    parameters = _json_layer(manifest, "params", {})
    generation = _generation(manifest, parameters)
    # A control token in a reply is never text, so it could not match as a string.
    controls = vocabulary.control_ids
    stop_ids = {controls[stop] for stop in generation["stop_strings"] if stop in controls}
    template, notices = choose_template(manifest, text.chat_template, vocabulary.adds_bos)
    if unapplied := [f"{key} {parameters[key]!s:.20}" for key in UNAPPLIED if parameters.get(key)]:
        notices.append(
            f"Set for {manifest.name} in ollama, but not applied: {', '.join(unapplied)}."
        )
    return replace(
        text,
        end_ids=text.end_ids | stop_ids,
        chat_template=template and _opening_messages(manifest) + template,
        generation=generation,
        notices=(*text.notices, *notices),
    )


def _text_layer(manifest: Manifest, kind: str) -> str:
    if kind not in manifest.layers:
        return ""
    try:
        return manifest.blob(kind).read_bytes().decode()  # with its line ends as they are
    except (OSError, UnicodeDecodeError) as error:
        raise manifest.damaged(f"has a {kind} layer that cannot be read ({error})") from error


def _json_layer[T: (dict[str, Any], list[Any])](manifest: Manifest, kind: str, absent: T) -> T:
    try:
        content = json.loads(_text_layer(manifest, kind) or "null") or absent
    except (ValueError, RecursionError) as error:
        raise manifest.damaged(f"has a {kind} layer that is not valid JSON") from error
    if not isinstance(content, type(absent)):
        raise manifest.damaged(f"has a damaged {kind} layer")
    return content


def _generation(manifest: Manifest, parameters: Mapping[str, Any]) -> dict[str, Any]:
    generation = {name: parameters.get(key, usual) for key, (name, usual) in SAMPLING.items()}
    limit = parameters.get("num_predict", -1)
    stops = parameters.get("stop") or []
    if any(type(value) not in (int, float) for value in (*generation.values(), limit)):
        raise manifest.damaged("has a parameter that should be a number and is not")
    if not isinstance(stops, list) or not all(isinstance(stop, str) for stop in stops):
        raise manifest.damaged("has a `stop` that is not a list of strings")
    generation["top_k"] = max(generation["top_k"], 0)  # below 0 also means "keep all"
    if limit > 0:
        generation["max_new_tokens"] = limit
    return generation | {"stop_strings": [stop for stop in stops if stop]}


def choose_template(
    manifest: Manifest, own: str | None, has_bos: bool
) -> tuple[str | None, list[str]]:
    """The template that ollama would use; failing that, the file's `own` and a notice."""
    config = _json_layer(manifest, "config", {})
    instead = " The GGUF file's own is used instead." if own else ""
    if renderer := config.get("renderer"):
        built_in = f"{manifest.name}'s chat template, {renderer!r:.40}, is built into ollama."
        return own, [built_in + instead]
    model = manifest.name.rpartition("/")[2].partition(":")[0]
    drops_thoughts = config.get("model_family") == "qwen3" or model == "deepseek-r1"
    try:
        template = GoTemplate(_text_layer(manifest, "template"))
        outdone = own and not config.get("parser") and template.yields_to(own)
        if outdone or not template.marks_turns:
            return own, []
        return template.to_jinja(has_bos=has_bos, drops_thoughts=drops_thoughts), []
    except UnsupportedTemplateError as error:
        unsupported = f"{manifest.name}'s chat template has {error}, which is not supported."
        return own, [unsupported + instead]


def _opening_messages(manifest: Manifest) -> str:
    """Jinja that puts the model's SYSTEM and MESSAGE lines before the conversation."""
    try:
        examples = [
            {"role": message["role"].lower(), "content": str(message.get("content", ""))}
            for message in _json_layer(manifest, "messages", [])
        ]
    except (LookupError, TypeError, AttributeError) as error:
        raise manifest.damaged("has a damaged messages layer") from error
    system = _text_layer(manifest, "system")
    if not system and not examples:
        return ""
    default = [{"role": "system", "content": system}] if system else []
    opening = f'([] if messages and messages[0].role == "system" else {literal(default)})'
    return f"{{% set messages = {opening} + {literal(examples)} + messages %}}\n"
