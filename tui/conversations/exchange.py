"""Conversations as files: Markdown, JSON that imports back whole, and a page of HTML."""

import json
import math
from pathlib import Path
from typing import Any

lazy from jinja2 import Environment

from glasschat.engine.text import message_files
from glasschat.tui.conversations import codec
from glasschat.tui.conversations.markdown_export import to_markdown
from glasschat.tui.conversations.raw_text import readable_messages
from glasschat.tui.conversations.tree import Conversation, Node
from glasschat.tui.text import (
    call_label,
    percent,
    safe,
    speaker,
    surprise_level,
    token_label,
)
from glasschat.weights.common.atomic import is_stream
from glasschat.weights.common.errors import UsageError

SUFFIXES = {
    ".md": "markdown",
    ".markdown": "markdown",
    ".json": "json",
    ".html": "html",
    ".htm": "html",
}
_TEXT_FIELDS = ("title", "system", "draft", "document")


def message_text(node: Node) -> str:
    thought = f"<think>{node.reasoning}</think>" if node.reasoning else ""
    parts = [speaker(node.role, node.name), thought, node.text, *map(call_label, node.tool_calls)]
    return "\n".join(filter(None, parts))


def to_text(conversation: Conversation) -> str:
    """The current branch exactly as it was written, for reading in a terminal."""
    return "".join(f"{message_text(node)}\n\n" for node in readable_messages(conversation))


def _level(logprob: float) -> int | str:
    return "none" if math.isnan(logprob) else surprise_level(logprob)


def to_html(conversation: Conversation) -> str:
    source = Path(__file__).with_name("page.html.jinja").read_text("utf-8")
    environment = Environment(autoescape=True, trim_blocks=True)
    environment.filters.update(clean=safe, token=token_label, level=_level, call=call_label)
    environment.filters["percent"] = lambda logprob: percent(math.exp(logprob))
    return environment.from_string(source).render(
        title=conversation.label, messages=readable_messages(conversation), speaker=speaker
    )


def _given(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value}


def to_json(conversation: Conversation) -> str:
    numbers: dict[Node | None, int] = {node: n for n, node in enumerate(conversation.walk())}
    details = {node: codec.details_to_json(node) for node in conversation.walk()}
    layouts = {
        node: _given(attached=codec.parts_to_json(node.attached), rest=node.rest)
        for node in conversation.walk()
    }
    messages = [
        {
            "parent": numbers.get(node.parent),
            "selected": node.is_selected,
            "role": node.role,
            "content": node.text,
            **details[node],
            **layouts[node],
            "created": node.created,
            "reply": codec.reply_to_json(node),
            "steps": [codec.step_to_json(step) for step in node.steps],
        }
        for node in conversation.walk()
    ]
    extras = _given(
        draft_attached=codec.parts_to_json(conversation.draft_attached), setup=conversation.setup
    )
    # The oldest version whose readers lose nothing.
    version = 2 if any(details.values()) else 1
    if extras or any(layouts.values()):
        version = 3
    if "edits" in conversation.setup or any(node.edits for node in conversation.walk()):
        version = 4
    header = {"format": message_files.EXPORT_FORMAT, "version": version}
    fields = {
        name: getattr(conversation, name) for name in (*_TEXT_FIELDS, "raw", "created", "updated")
    }
    return json.dumps({**header, **fields, **extras, "messages": messages}) + "\n"


def to_json_lines(conversation: Conversation) -> list[dict[str, Any]]:
    """The current branch, a message a line."""
    nodes = readable_messages(conversation)
    lines = [{"role": n.role, "content": n.text, **codec.details_to_json(n)} for n in nodes]
    if nodes and nodes[-1].message().finished:
        lines[-1]["finished"] = True  # or reading it back would continue it
    return lines


EXPORTERS = {"markdown": to_markdown, "json": to_json, "html": to_html}


def format_for(path: Path) -> str:
    if path.suffix.lower() not in SUFFIXES:
        if is_stream(path):
            return "markdown"
        raise UsageError(
            f"Cannot tell a format from the name {path.name}. End it in .md, .json or .html."
        )
    return SUFFIXES[path.suffix.lower()]


def to_line(conversation: Conversation) -> str:
    """The current branch as one line of a data set. Empty if it has no message."""
    messages = to_json_lines(conversation)
    if all(message["role"] == "system" for message in messages):
        return ""
    names = ("id", "title", "raw", "created", "updated")
    fields = {name: getattr(conversation, name) for name in names}
    line = {"source": message_files.EXPORT_FORMAT, "messages": messages, **fields}
    return json.dumps(line) + "\n"
