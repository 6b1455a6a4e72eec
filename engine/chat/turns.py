"""Messages as the objects that a chat template reads."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from glasschat.engine.steps import Message, ToolCall
from glasschat.engine.text.messages import REASONING_KEYS
from glasschat.engine.tools.definitions import Tool
from glasschat.engine.tools.formats import FORMATS, CallFormat
from glasschat.weights.common.errors import CheckpointError, UsageError

type Turn = dict[str, Any]
# Renders turns, with the tools on offer or None.
type Render = Callable[[list[Turn], Any], str]
PROBE = "probe7c1e9a"


class CallStyle(NamedTuple):
    """How a template wants a message that calls a tool. Templates differ, and none says."""

    parsed_arguments: bool = True  # an object, as transformers has them, or the API's JSON text
    no_content: str | None = ""
    in_text: CallFormat | None = None  # for a template that expects calls in a reply's text


CALL_STYLES = [CallStyle(parsed, empty) for parsed in (True, False) for empty in ("", None)]


def to_turn(message: Message, style: CallStyle) -> Turn:
    turn = message.as_dict()
    if message.reasoning:
        turn |= dict.fromkeys(REASONING_KEYS, message.reasoning)  # each family reads its own
    if message.tool_calls:
        turn["content"] = message.content or style.no_content
    for call in turn.get("tool_calls", ()) if style.parsed_arguments else ():
        with suppress(ValueError, RecursionError):  # a model may have written broken JSON
            call["function"]["arguments"] = json.loads(call["function"]["arguments"])
    return turn


def with_calls_in_text(turn: Turn, style: CallStyle) -> Turn:
    """After disguising, since the format's own control tokens must stay such."""
    if style.in_text is None or "tool_calls" not in turn:
        return turn
    calls = (call["function"] for call in turn.pop("tool_calls"))
    written = style.in_text.write((call["name"], call["arguments"]) for call in calls)
    return turn | {"content": turn["content"] + (written or "")}


def choose_call_format(template: str, render: Render) -> CallFormat | None:
    """The one that reads back what the template writes. Some write no call, but ask for a form."""
    call = ToolCall(PROBE, json.dumps({"city": "Oslo"}), id="abcdefghi")
    chat = [
        Message("user", "Hello"),
        Message("assistant", "", tool_calls=(call,)),
        Message("tool", "Rain", tool_call_id=call.id, name="result"),
    ]
    rendered = ""
    for style in CALL_STYLES:
        with suppress(CheckpointError, UsageError):
            rendered = render([to_turn(message, style) for message in chat], None)
            break
    tools = {PROBE: Tool(PROBE, {})}
    # A call with no marker is known only at the start of an answer.
    from_object = rendered[rendered.rfind("{", 0, max(0, rendered.find(PROBE))) :]
    for candidate in FORMATS.values():
        if candidate.sign in template:
            _, calls = candidate.read(from_object if candidate.bare else rendered, tools)
            if call._replace(id="") in calls or PROBE not in rendered:
                return candidate
    return None


def parse_tools(tools: str) -> Any:
    try:
        return json.loads(tools) if tools else None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"The tools are not valid JSON ({error}). Correct them.") from error


def choose_call_style(
    messages: Sequence[Message],
    tools: str,
    render: Render,
    call_format: Callable[[], CallFormat | None],
) -> CallStyle:
    """Refuses a template that would leave out the calls, their results or the tools on offer."""
    wanted = {
        "tool calls": any(message.tool_calls for message in messages),
        "tool results": any(message.role == "tool" for message in messages),
        "tool definitions": bool(tools),
    }
    if not any(wanted.values()):
        return CALL_STYLES[0]
    probes = {kind: f"{PROBE}{number}" for number, kind in enumerate(wanted)}
    marked = [_marked(m, probes["tool calls"], probes["tool results"]) for m in messages]
    failures: list[CheckpointError | UsageError] = []
    for style in (*CALL_STYLES, CallStyle(in_text=call_format())):
        turns = [with_calls_in_text(to_turn(message, style), style) for message in marked]
        try:
            rendered = render(turns, parse_tools(tools))
        except CheckpointError as error:
            failures.append(error)
            continue
        shown = {kind: probe in rendered for kind, probe in probes.items()}
        shown["tool definitions"] = bool(tools) and _differs_without_tools(rendered, turns, render)
        missing = [kind for kind in wanted if wanted[kind] and not shown[kind]]
        if not missing:
            return style
        problem = (
            f"The model's chat template has no place for {' or '.join(missing)}, and would leave "
            "them out. Use a model that calls tools, or give a template with --chat-template."
        )
        failures.insert(0, UsageError(problem))
    raise failures[0]


def _differs_without_tools(rendered: str, turns: list[Turn], render: Render) -> bool:
    try:
        return render(turns, None) != rendered
    except CheckpointError, UsageError:  # a template made for tools may insist on them
        return True


def _marked(message: Message, call_probe: str, result_probe: str) -> Message:
    calls = tuple(ToolCall(call_probe, call.arguments, call.id) for call in message.tool_calls)
    content = result_probe if message.role == "tool" else message.content
    return message._replace(content=content, tool_calls=calls)
