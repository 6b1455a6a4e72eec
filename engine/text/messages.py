"""Messages as other programs write them: OpenAI, transformers, ShareGPT, ollama and Anthropic."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from glasschat.engine.steps import ROLES, Message, ToolCall, check_unicode
from glasschat.weights.common.errors import UsageError

ROLE_ALIASES = {
    "human": "user",
    "developer": "system",
    "gpt": "assistant",
    "chatgpt": "assistant",
    "ai": "assistant",
    "bot": "assistant",
    "model": "assistant",
    "function_call": "assistant",
    "function": "tool",
    "function_response": "tool",
    "observation": "tool",
    "ipython": "tool",
}
ROLE_KEYS = ("role", "from")
CONTENT_KEYS = ("content", "value", "parts", "refusal")
REASONING_KEYS = ("reasoning_content", "reasoning", "thinking")
MEDIA_KEYS = ("image", "images", "audio", "audios", "video", "videos", "attachments")
TEXT_PARTS = ("text", "input_text", "output_text")


class _MalformedError(Exception):
    """What is wrong with a message, and the next step, to follow "Message 3 of chat.json"."""


def to_messages(entries: Iterable[Any], source: str) -> list[Message]:
    messages: list[Message] = []
    for number, entry in enumerate(entries, 1):
        try:
            messages += _read_message(entry) if isinstance(entry, Message) else _read_entry(entry)
        except _MalformedError as problem:
            raise UsageError(f"Message {number} of {source} {problem}") from None
    return messages


def folded_keys(value: Any) -> dict[str, Any]:
    """An object's fields, whatever their letter case. Anything else has none."""
    if not isinstance(value, Mapping):
        return {}
    return {str(key).strip().lower(): item for key, item in value.items()}


def first_given(fields: Mapping[str, Any], keys: Iterable[str]) -> Any:
    return next((fields[key] for key in keys if fields.get(key) is not None), None)


def _text(value: Any, what: str) -> str:
    if value is None:
        return ""
    if not isinstance(value, str):
        raise _MalformedError(f"has {value!r:.40} as its {what}, which should be text. Correct it.")
    check_unicode(value)
    return value


def _as_json(value: Any, what: str) -> str:
    if isinstance(value, str):
        return _text(value, what)
    try:
        return _text(json.dumps(value, ensure_ascii=False), what)
    except TypeError, ValueError, RecursionError:
        raise _MalformedError(f"has {what} that cannot be written as JSON. Correct it.") from None


def _from_json(value: Any, what: str) -> Any:
    """Data sets often hold an object as a string of JSON."""
    try:
        return json.loads(value) if isinstance(value, str) else value
    except ValueError, RecursionError:
        raise _MalformedError(f"has {what} in invalid JSON. Correct it.") from None


def _listed(value: Any) -> list[Any]:
    if value is None:
        return []
    return list(value) if isinstance(value, list | tuple) else [value]


def _unsupported(kind: str) -> _MalformedError:
    return _MalformedError(f"has {kind}, which is not supported: only text is read. Remove it.")


def _read_call(entry: Any) -> ToolCall:
    outer = folded_keys(entry)
    call = folded_keys(outer.get("function")) or outer
    if not call.get("name"):
        raise _MalformedError("has a tool call with no function name. Add one.")
    arguments = first_given(call, ("arguments", "input", "parameters"))
    return ToolCall(
        _text(call["name"], "function name"),
        _as_json(arguments or {}, "arguments"),
        _text(outer.get("id"), "tool call's id"),
    )


def _read_message(message: Message) -> list[Message]:
    """Python does not check a field's type, so it may hold whatever a file may."""
    if isinstance(message.content, str) and isinstance(message.tools, str):
        return [message]
    return _read_entry(message.as_dict() | {"tools": message.tools, "finished": message.finished})


def _read_entry(entry: Any) -> list[Message]:
    """Several, where tools' results come as parts of a user's message."""
    fields = folded_keys(entry)
    spelled_role = str(first_given(fields, ROLE_KEYS)).strip().lower()
    role = ROLE_ALIASES.get(spelled_role, spelled_role)
    if role not in ROLES:
        raise _MalformedError(
            f"needs a role ({', '.join(ROLES)}). "
            'Write it as in {"role": "user", "content": "Hello"}.'
        )
    for key in MEDIA_KEYS:
        if fields.get(key):
            raise _unsupported(f'"{key}"')
    content = first_given(fields, CONTENT_KEYS)
    calls = first_given(fields, ("tool_calls", "function_call"))
    if spelled_role == "function_call":  # ShareGPT writes the call as the turn's text
        calls = content
        content = None
    tools = _from_json(fields.get("tools") or None, "tools")
    message = Message(
        role,
        "",
        reasoning=_text(first_given(fields, REASONING_KEYS), "reasoning"),
        tool_calls=tuple(map(_read_call, _listed(_from_json(calls or None, "a tool call")))),
        tool_call_id=_text(fields.get("tool_call_id"), "tool_call_id"),
        name=_text(first_given(fields, ("name", "tool_name")), "name"),
        tools=_as_json(_listed(tools), "tools") if tools else "",
        finished=fields.get("finished") is True,
    )
    if content is None and not message.tool_calls and not message.reasoning:
        raise _MalformedError('has no content. Give its text as "content".')
    if role == "tool" and _is_data(content):
        content = _as_json(content, "a result")
    return _with_parts(message, _listed(content))


def _is_data(content: Any) -> bool:
    """Whether a tool's result is a JSON value, and not text or a list of content parts."""
    if isinstance(content, list):
        return not content or not all("type" in folded_keys(part) for part in content)
    return not isinstance(content, str)


def _with_parts(message: Message, parts: list[Any]) -> list[Message]:
    texts = []
    thoughts = [message.reasoning]
    calls = list(message.tool_calls)
    results: list[Message] = []
    for part in parts:
        if not isinstance(part, Mapping):
            texts.append(_text(part, "content"))
            continue
        fields = folded_keys(part)
        kind = fields.get("type") or ("text" if "text" in fields else next(iter(fields), None))
        if kind in TEXT_PARTS:
            if "text" not in fields:
                raise _MalformedError('has a text part with no "text". Give it under that name.')
            texts.append(_text(fields["text"], "text"))
        elif kind in REASONING_KEYS:
            thoughts.append(_text(first_given(fields, (*REASONING_KEYS, "text")), "reasoning"))
        elif kind == "tool_use":
            calls.append(_read_call(part))
        elif kind == "tool_result" and message.role == "user":
            result = {"content": fields.get("content") or "", "role": "tool"}
            results += _read_entry(result | {"tool_call_id": fields.get("tool_use_id")})
        else:
            raise _unsupported(f"a part of type {kind!r:.40}")
    message = message._replace(
        content="".join(texts), reasoning="".join(thoughts), tool_calls=tuple(calls)
    )
    if results and not message.content:
        return results
    return [*results, message]
