"""Conversations from files: our own exports, and other programs' messages."""

from collections.abc import Iterable
from typing import Any, BinaryIO

from glasschat.engine.steps import Message
from glasschat.engine.text import message_files
from glasschat.tui.conversations import codec
from glasschat.tui.conversations.attachments import SEPARATOR, AttachedPart
from glasschat.tui.conversations.building import from_messages
from glasschat.tui.conversations.tree import Conversation, Node
lazy from glasschat.tui.conversations import export_schema

MAX_IMPORT_BYTES = 256 << 20


def import_stream(stream: BinaryIO, name: str) -> list[Conversation]:
    conversations = []
    for data in message_files.read_conversations(stream, name, MAX_IMPORT_BYTES):
        exported = message_files.is_export(data)
        messages = [] if exported else message_files.messages_of(data, name)
        try:
            conversation = _from_export(data) if exported else _from_line(data, messages)
        except codec.DAMAGE as error:
            raise message_files.damaged_export(name, error) from error
        conversation.imported = True
        conversations.append(conversation)
    return conversations


def _take_heading(conversation: Conversation, heading: export_schema.Heading) -> None:
    conversation.title = heading["title"]
    conversation.raw = heading["raw"]
    conversation.created = heading["created"]
    conversation.updated = heading["updated"]


def _from_line(data: dict[str, Any], messages: list[Message]) -> Conversation:
    conversation = from_messages(messages)
    if data.get("source") == message_files.EXPORT_FORMAT:
        _take_heading(conversation, export_schema.checked_heading(data))
        conversation.follow_branch()
    return conversation


def _attached(entries: Iterable[export_schema.Attached], text: str) -> tuple[AttachedPart, ...]:
    """They must lie at the start of `text`, each followed by a separator or the end."""
    parts = codec.parts_from_json(entries)
    start = 0
    for part in parts:
        stop = start + part.characters
        if stop != len(text) and not text.startswith(SEPARATOR, stop):
            raise ValueError("an attachment does not fit its message")
        start = stop + len(SEPARATOR)
    return parts


def _from_entry(entry: export_schema.Entry) -> Node:
    node = codec.node_from_json(entry)
    node.created = entry["created"]
    node.attached = _attached(entry.get("attached", ()), node.text)
    node.rest = entry.get("rest", "")
    if entry["reply"] is not None:
        codec.read_reply(node, entry["reply"])
        node.held_steps = [codec.step_from_json(row) for row in entry["steps"]]
        node.ids = [step.id for step in node.held_steps]
    return node


def _from_export(data: dict[str, Any]) -> Conversation:
    """With new ids, so that importing never overwrites."""
    export = export_schema.checked_export(data)
    conversation = Conversation(
        system=export["system"],
        draft=export["draft"],
        draft_attached=_attached(export.get("draft_attached", ()), export["draft"]),
        document=export["document"],
        setup=export.get("setup", {}),
    )
    _take_heading(conversation, export)
    nodes: list[Node] = []
    for entry in export["messages"]:
        parent = conversation.root if entry["parent"] is None else nodes[entry["parent"]]
        nodes.append(parent.adopt(_from_entry(entry), selected=entry["selected"]))
    return conversation
