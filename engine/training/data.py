"""Reads what to learn from: plain text, or JSON of chats and of texts."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from glasschat.engine.steps import Message, Prompt
from glasschat.engine.text import message_files
from glasschat.engine.text.messages import ROLE_KEYS, first_given, folded_keys, to_messages
from glasschat.weights.common.errors import UsageError

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
JSON_START = re.compile(r"""[\s\ufeff\[]*\{\s*["']""")
# These find chats in a file that is damaged, or that has a line or two of title.
EXPORT_LINE = re.compile(rf'^\{{"format": "{message_files.EXPORT_FORMAT}"', re.MULTILINE)
CHAT_START = re.compile(
    rf"""\s*+ (?:.*\n){{0,2}} [\s\[]*+ \{{ \s* ["'] (?:
        format":\s*"{message_files.EXPORT_FORMAT}"
        | (?:{"|".join(message_files.LIST_KEYS)})["']\s*:\s*\[\s*\{{
        | (?:{"|".join(ROLE_KEYS)})["']\s*:\s*["'](?:system|user|human|assistant)["']
    )""",
    re.VERBOSE | re.IGNORECASE,
)
SHAPES = (
    '{"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]} '
    'or {"text": "Some words"}'
)


class Source(NamedTuple):
    name: str
    text: str


class Record(NamedTuple):
    """A chat or a text. A reply that is not `finished` was cut off."""

    place: str  # as in "line 3 of chats.jsonl"
    content: Prompt


def read_corpus(sources: Sequence[Source]) -> str:
    """For a new model, which has no chat template."""
    for source in sources:
        if _holds_chats(source):
            raise UsageError(
                f"{source.name} holds chats as JSON, of which a new model would learn the "
                "brackets. Fine-tune a chat model on it with --base MODEL, or give plain text."
            )
    return "\n\n".join(source.text for source in sources)


def _holds_chats(source: Source) -> bool:
    if CHAT_START.match(source.text) or EXPORT_LINE.search(source.text):
        return True
    try:
        _, first = next(message_files.values_by_line(source.text, source.name), (0, None))
    except UsageError:
        return False
    while isinstance(first, list) and first:
        first = first[0]
    conversation = message_files.as_conversation(first) or {"messages": [first]}
    return message_files.is_export(conversation) or any(map(_is_message, conversation["messages"]))


def read_records(sources: Sequence[Source]) -> list[Record]:
    records: list[Record] = []
    for source in sources:
        name, text = source
        if not text.strip():
            raise UsageError(f"{name} is empty. Give text, or JSON lines such as {SHAPES}.")
        if name.lower().endswith(JSON_SUFFIXES) or JSON_START.match(text) or _holds_chats(source):
            records += _json_records(source)
        else:
            records.append(Record(name, text))
    return records


def _json_records(source: Source) -> Iterator[Record]:
    name = source.name
    values = message_files.values_by_line(source.text, name)
    entries = [(f"line {line} of {name}", value) for line, value in values]
    if len(entries) == 1 and isinstance(listed := entries[0][1], list) and listed:
        entries = [(f"item {n} of {name}", value) for n, value in enumerate(listed, 1)]
    if all(_is_message(value) for _, value in entries):  # one chat, a message to a line
        for place, value in entries:
            to_messages([value], place)
        entries = [(name, [value for _, value in entries])]
    for place, value in entries:
        yield Record(place, _content(value, place))


def _is_message(value: Any) -> bool:
    return first_given(folded_keys(value), ROLE_KEYS) is not None


def _content(value: Any, place: str) -> Prompt:
    if conversation := message_files.as_conversation(value):
        read = _exported if message_files.is_export(conversation) else _chat
        return read(conversation, place)
    text = folded_keys(value).get("text")
    if isinstance(text, str):
        return to_messages([{"role": "user", "content": text}], place)[0].content
    keys = ", ".join(map(repr, folded_keys(value)))
    found = f"has the keys {keys:.80}" if keys else f"is {value!r:.40}"
    raise UsageError(f"There is no chat or text in {place}, which {found}. Write it as {SHAPES}.")


def _exported(export: dict[str, Any], place: str) -> Prompt:
    message_files.check_version(export, place)
    # A reply counts as whole unless the export says that it was cut off.
    entries = [folded_keys(entry) | {"finished": True} for entry in export["messages"]]
    return message_files.current_branch(export | {"messages": entries}, place)


def _chat(conversation: dict[str, Any], place: str) -> list[Message]:
    messages = message_files.messages_of(conversation, place)
    if not any(message.role == "assistant" for message in messages):
        raise UsageError(
            f"The chat in {place} has no message of the assistant's, which is what is learned. "
            "Add the reply, or remove the chat."
        )
    if any(folded_keys(entry).get("weight", 1) != 1 for entry in conversation["messages"]):
        raise UsageError(
            f'A message in {place} has a "weight", which is not supported: every reply is '
            "learned alike. Remove the key, or the chat."
        )
    return [message._replace(finished=True) for message in messages]
