"""From the store's rows to a conversation."""

import json
import sqlite3
import zlib
from collections.abc import Callable
from functools import partial
from typing import Any

from glasschat.engine.steps import Step
from glasschat.tui.conversations import codec
from glasschat.tui.conversations.packing import unpack_steps
from glasschat.tui.conversations.tree import Conversation, Node


def read_conversation(
    db: sqlite3.Connection, identifier: str, read_steps: Callable[[str], list[Step]]
) -> Conversation:
    row = db.execute("SELECT * FROM conversations WHERE id = ?", [identifier]).fetchone()
    plain = ("id", "title", "system", "draft", "document", "created", "updated")
    conversation = Conversation(**{name: row[name] for name in plain})
    conversation.raw = bool(row["raw"])
    conversation.imported = bool(row["imported"])
    conversation.setup = json.loads(row["setup"])
    conversation.draft_attached = codec.stored_parts(row["draft_attached"])
    rows = db.execute(
        "SELECT * FROM messages WHERE conversation = ? ORDER BY number", [identifier]
    ).fetchall()
    nodes = {message["id"]: _read_message(db, message, read_steps) for message in rows}
    choices = {message["id"]: message["selected"] for message in rows} | {"": row["selected"]}
    for message in rows:
        parent = nodes.get(message["parent"], conversation.root)
        parent.adopt(nodes[message["id"]], selected=choices[parent.id] == message["id"])
    if row["follows_branch"]:
        conversation.document = conversation.branch_text()
    conversation.stored = conversation.header()
    if row["document"]:  # an older format kept it even where it followed the branch
        conversation.stored = conversation.stored._replace(document=row["document"])
    return conversation


def _read_message(
    db: sqlite3.Connection, row: sqlite3.Row, read_steps: Callable[[str], list[Step]]
) -> Node:
    node = Node(row["role"], row["text"])
    if row["details"]:
        entry = {"role": node.role, "content": node.text, **json.loads(row["details"])}
        node = codec.node_from_json(entry)
    node.id = row["id"]
    node.created = row["created"]
    node.ours = False
    node.rest = row["rest"]
    node.attached = codec.stored_parts(row["attached"])
    if row["reply"]:
        node.text, reply = whole_reply(db, row)
        codec.read_reply(node, reply)
        node.held_steps = None
        node.saved_steps = len(node.ids)
        node.fetch_steps = partial(read_steps, node.id)
    return node


def whole_reply(db: sqlite3.Connection, row: sqlite3.Row) -> tuple[str, dict[str, Any]]:
    """Its text and its other fields, with what was appended while it streamed."""
    texts = [row["text"]]
    reply = json.loads(row["reply"])
    ids = reply["ids"]
    tails = db.execute(
        "SELECT text, reply FROM tails WHERE message = ? ORDER BY start", [row["id"]]
    )
    for text, later in tails:
        texts.append(text)
        reply = json.loads(later)
        ids += reply["ids"]
    return "".join(texts), reply | {"ids": ids}


def read_steps(db: sqlite3.Connection, message: str) -> list[Step]:
    runs = db.execute("SELECT data FROM step_runs WHERE message = ? ORDER BY stop", [message])
    if steps := [step for (data,) in runs.fetchall() for step in unpack_steps(data)]:
        return steps
    # Formats 1 and 2 kept them as JSON.
    chunks = db.execute("SELECT data FROM steps WHERE message = ? ORDER BY chunk", [message])
    rows = (row for (data,) in chunks.fetchall() for row in json.loads(zlib.decompress(data)))
    return [codec.step_from_json(row) for row in rows]
