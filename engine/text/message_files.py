"""The one reader of message files: JSON or JSON lines, of messages or of whole conversations."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

from glasschat.engine.steps import FINISHED, Message, Prompt, place_for_tools
from glasschat.engine.text.files import decode, opened, too_large
from glasschat.engine.text.messages import MEDIA_KEYS, first_given, folded_keys, to_messages
from glasschat.weights.common.errors import UsageError

EXPORT_FORMAT = "glasschat-conversation"
EXPORT_VERSIONS = (1, 2, 3, 4)
MAX_MESSAGES_BYTES = 16 << 20
LIST_KEYS = ("messages", "conversations", "conversation", "contents")
SYSTEM_KEYS = ("system", "system_prompt", "system_instruction", "systeminstruction")
_VALUE_START = re.compile(r"[^\s\ufeff]")  # files joined with `cat` keep their BOMs


def read_messages(path: str | Path) -> Prompt:
    """The conversation in a file, ready for `generate`. An exported raw text is a string."""
    with opened(Path(path)) as file:
        return read_prompt(file, str(path))


def read_prompt(stream: BinaryIO, name: str) -> Prompt:
    return _only_prompt(read_conversations(stream, name, MAX_MESSAGES_BYTES), name)


def to_prompt(data: Mapping[str, Any] | Iterable[Any]) -> Prompt:
    """The same, for what is in memory already."""
    values = [data] if isinstance(data, Mapping) else list(data)
    return _only_prompt(_conversations_in(values, "the prompt"), "the prompt")


def _only_prompt(conversations: list[dict[str, Any]], name: str) -> Prompt:
    if len(conversations) > 1:
        raise UsageError(
            f"There are {len(conversations):,} conversations in {name}. Give one of them, or "
            "store them all with `glasschat history import`."
        )
    if is_export(conversations[0]):
        return current_branch(conversations[0], name)
    return messages_of(conversations[0], name)


def read_conversations(stream: BinaryIO, name: str, limit: int) -> list[dict[str, Any]]:
    """Each is one of our exports, or an object for `messages_of`."""
    data = stream.read(limit + 1)
    if len(data) > limit:
        # Whatever we have written must come back, and every token's candidates take room.
        if EXPORT_FORMAT.encode() not in data[:100]:
            raise too_large(name, limit)
        data += stream.read()
    values = [value for _, value in values_by_line(decode(data, name), name)]
    if len(values) == 1 and isinstance(values[0], list):
        values = values[0]
    return _conversations_in(values, name)


def _conversations_in(values: list[Any], name: str) -> list[dict[str, Any]]:
    conversations = [found for value in values if (found := as_conversation(value))]
    if not conversations:
        return [{"messages": _without_progress_lines(values)}]
    if len(conversations) < len(values):
        raise UsageError(f"{name} mixes single messages with whole conversations. Keep one kind.")
    for export in filter(is_export, conversations):
        check_version(export, name)
    return conversations


def check_version(export: dict[str, Any], name: str) -> None:
    if export.get("version") not in EXPORT_VERSIONS:
        raise UsageError(f"{name} is from a newer glasschat. Upgrade glasschat to read it.")


def is_export(conversation: dict[str, Any]) -> bool:
    return conversation.get("format") == EXPORT_FORMAT


def damaged_export(name: str, error: Exception) -> UsageError:
    return UsageError(f"{name} is damaged ({error!r:.80}). Export the conversation again.")


def messages_of(conversation: dict[str, Any], name: str) -> list[Message]:
    for key in MEDIA_KEYS:
        if conversation.get(key):
            raise UsageError(f'{name} has "{key}", which is not supported. Give only text.')
    messages = to_messages(conversation["messages"], name)
    if not messages:
        raise UsageError(
            f'{name} holds no messages. Write them as in [{{"role": "user", "content": "Hello"}}].'
        )
    system = first_given(conversation, SYSTEM_KEYS)
    if "parts" in folded_keys(system):
        system = folded_keys(system)["parts"]
    tools = first_given(conversation, ("tools", "functions"))
    (opening,) = to_messages([{"role": "system", "content": system or "", "tools": tools}], name)
    if opening.tools:
        first = place_for_tools(messages)
        messages[first] = messages[first]._replace(tools=opening.tools)
    if opening.content and (messages[0].role, messages[0].content) != ("system", opening.content):
        messages.insert(0, Message("system", opening.content))
    return messages


def values_by_line(text: str, name: str) -> Iterator[tuple[int, Any]]:
    """Each JSON value of a text, with the number of the line on which it begins."""
    decoder = json.JSONDecoder()
    line = 1
    start = end = 0
    while found := _VALUE_START.search(text, end):
        line += text.count("\n", start, found.start())
        start = found.start()
        try:
            value, end = decoder.raw_decode(text, start)
        except RecursionError:
            raise UsageError(f"{name} is nested too deeply to be read. Check the file.") from None
        except ValueError as error:
            raise _invalid_json(text, name, line, error) from error
        yield line, value


def _invalid_json(text: str, name: str, line: int, error: ValueError) -> UsageError:
    advice = "Correct it."
    if text.startswith(("# ", "<!doctype html>")):
        advice = "Markdown and HTML are for people to read: export the conversation as .json."
    # A line that was cut short is noticed only on the next.
    begun = "" if getattr(error, "lineno", 0) == line else f", in what begins on line {line}"
    return UsageError(f"{name} is not valid JSON or JSON lines: {error}{begun}. {advice}")


def as_conversation(value: Any) -> dict[str, Any] | None:
    if isinstance(value, list):
        return {"messages": value}
    fields = folded_keys(value)
    entries = first_given(fields, LIST_KEYS)
    return fields | {"messages": entries} if isinstance(entries, list) else None


def _without_progress_lines(values: list[Any]) -> list[Any]:
    """The lines of `generate --json` stand for one reply, which their end line holds."""
    entries = []
    for value in values:
        fields = folded_keys(value)
        kind = None if "role" in fields else fields.get("type")
        if kind == "end":
            finished = fields.get("reason") in FINISHED
            value = {"role": "assistant", "content": fields.get("text"), "finished": finished}
            if fields.get("tool_calls"):  # its text has them too, as the model wrote them
                value |= {key: fields.get(key) for key in ("reasoning", "content", "tool_calls")}
        if kind not in ("start", "token", "truncated"):
            entries.append(value)
    return entries


def current_branch(export: dict[str, Any], name: str) -> Prompt:
    try:
        entries = export["messages"]
        shown_child: dict[int | None, int] = {}
        for number, entry in enumerate(entries):
            if entry["parent"] is not None and not 0 <= entry["parent"] < number:
                raise IndexError(entry["parent"])
            if entry["selected"] or entry["parent"] not in shown_child:
                shown_child[entry["parent"]] = number
        branch = []
        current = shown_child.get(None)
        while current is not None:
            entry = entries[current]
            if entry["reply"] is not None:
                entry = entry | {"finished": entry["reply"]["reason"] in FINISHED}
            branch.append(entry)
            current = shown_child.get(current)
        if export["raw"]:
            texts = [entry["content"] for entry in branch]
            texts += [entry.get("rest", "") for entry in branch[:1]]
            document = export["document"] or "".join(texts)
            return to_messages([{"role": "user", "content": document}], name)[0].content
        system = [{"role": "system", "content": export["system"]}] if export["system"] else []
    except (LookupError, TypeError) as error:
        raise damaged_export(name, error) from error
    return to_messages(system + branch, name)
