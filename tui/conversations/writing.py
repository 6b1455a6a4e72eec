"""The statements of a save. The caller holds the transaction."""

import json
import sqlite3
import time
from typing import Any

from glasschat.tui.conversations import codec
from glasschat.tui.conversations.changes import Changes
from glasschat.tui.conversations.packing import pack_steps
from glasschat.tui.conversations.tree import Header, Node, new_id

LONGEST_RUN = 256  # steps to a row
# The texts that two instances may type at once, and the columns that go with each.
TYPED = {"draft": ("draft", "draft_attached"), "document": ("document", "follows_branch")}


class DeletedError(Exception):
    """The conversation was stored once, and has been deleted since."""


def write_changes(db: sqlite3.Connection, changes: Changes) -> None:
    if db.execute("SELECT 1 FROM conversations WHERE id = ?", [changes.id]).fetchone():
        _update_header(db, changes)
    else:
        _insert_header(db, changes)
    for node in changes.nodes.values():
        _write_message(db, changes.id, node)
    for node in changes.removed:
        _remove_if_childless(db, changes.id, "id", node.id)
    removed = db.execute(
        """DELETE FROM conversations WHERE id = ?1 AND draft = '' AND document = ''
        AND NOT EXISTS (SELECT 1 FROM messages WHERE conversation = ?1)""",
        [changes.id],
    )
    if removed.rowcount:
        db.execute("REPLACE INTO emptied VALUES (?)", [changes.id])


def _columns(header: Header) -> dict[str, Any]:
    return header._asdict() | {
        "draft_attached": json.dumps(codec.parts_to_json(header.draft_attached)),
        "setup": json.dumps(header.setup),
    }


def _insert(db: sqlite3.Connection, table: str, values: dict[str, Any], ending: str = "") -> None:
    marks = ", ".join(f":{name}" for name in values)
    db.execute(f"INSERT INTO {table} ({', '.join(values)}) VALUES ({marks}) {ending}", values)


def _insert_header(db: sqlite3.Connection, changes: Changes) -> None:
    was_emptied = db.execute("DELETE FROM emptied WHERE id = ?", [changes.id]).rowcount
    if changes.before is not None and not was_emptied:
        raise DeletedError
    values = {"id": changes.id, "created": changes.created, "updated": changes.updated}
    values |= {f"{field}_writer": changes.writer for field in TYPED}
    _insert(db, "conversations", values | _columns(changes.header))


def _update_header(db: sqlite3.Connection, changes: Changes) -> None:
    """Only what this instance changed, since another may have changed the rest."""
    after = _columns(changes.header)
    before = _columns(changes.before) if changes.before else after
    values = {name: value for name, value in after.items() if value != before[name]}
    for field, columns in TYPED.items():
        if not values.keys() & columns:
            continue
        for name in columns:
            values.pop(name, None)
        if _make_room(db, changes, field, before[field]):
            values |= {name: after[name] for name in columns}
            values[f"{field}_writer"] = changes.writer
    values["updated"] = changes.updated
    assignments = ", ".join(f"{name} = :{name}" for name in values)
    db.execute(
        f"UPDATE conversations SET {assignments} WHERE id = :id", values | {"id": changes.id}
    )
    if "label" in values:  # another instance may have given it a title
        db.execute(
            "UPDATE conversations SET label = title WHERE id = ? AND title != ''", [changes.id]
        )


def _make_room(db: sqlite3.Connection, changes: Changes, field: str, seen: str) -> bool:
    """Whether to write our draft or document. One that we never saw first becomes a branch.

    Each instance has at most one such branch, which goes when it saves a newer text.
    """
    _remove_if_childless(db, changes.id, "kept_for", f"{changes.writer} {field}")
    text, writer, attached = db.execute(
        f"SELECT {field}, {field}_writer, draft_attached FROM conversations WHERE id = ?",
        [changes.id],
    ).fetchone()
    ours = getattr(changes.header, field)
    if writer == changes.writer or text in ("", seen, ours):
        return True
    if field == "draft" and not ours:
        return False
    branch = {
        "id": new_id(),
        "conversation": changes.id,
        "parent": "",
        "role": "user",
        "created": time.time(),
        "text": text,
        "attached": attached if field == "draft" else "[]",
        "kept_for": f"{writer} {field}",
    }
    _insert(db, "messages", branch)
    return True


def _remove_if_childless(
    db: sqlite3.Connection, conversation: str, column: str, value: str
) -> None:
    db.execute(
        f"""DELETE FROM messages AS m WHERE {column} = ?2 AND NOT EXISTS
        (SELECT 1 FROM messages WHERE conversation = ?1 AND parent = m.id)""",
        [conversation, value],
    )


def _write_message(db: sqlite3.Connection, conversation: str, node: Node) -> None:
    assert node.parent is not None
    selected = node.selected and node.selected.id
    saved = _saved_steps(db, node.id)
    growing = 0 < saved < len(node.steps)
    if growing and node.reason is None and selected is None:
        _append_tail(db, node, saved)
    else:
        reply = codec.reply_to_json(node)
        details = codec.details_to_json(node)
        values = {
            "id": node.id,
            "conversation": conversation,
            "parent": node.parent.id,
            "selected": selected,
            "role": node.role,
            "created": node.created,
            "text": node.text,
            "rest": node.rest,
            "attached": json.dumps(codec.parts_to_json(node.attached)),
            "reply": reply and json.dumps(reply),
            "details": json.dumps(details) if details else None,
        }
        ours = ("text", "rest", "attached", "reply") if node.ours else ()
        assignments = ", ".join(f"{name} = excluded.{name}" for name in ("selected", *ours))
        _insert(db, "messages", values, f"ON CONFLICT (id) DO UPDATE SET {assignments}")
        if node.ours:
            db.execute("DELETE FROM tails WHERE message = ?", [node.id])
    _append_steps(db, node, saved)


def _saved_steps(db: sqlite3.Connection, message: str) -> int:
    query = "SELECT coalesce(max(stop), 0) FROM step_runs WHERE message = ?"
    return int(db.execute(query, [message]).fetchone()[0])


def _append_tail(db: sqlite3.Connection, node: Node, saved: int) -> None:
    """Only what a reply has gained: rewriting its row would index all of its text again."""
    text = "".join(step.text for step in node.steps[saved:])
    reply = (codec.reply_to_json(node) or {}) | {"ids": node.ids[saved:]}
    db.execute("INSERT INTO tails VALUES (?, ?, ?, ?)", [node.id, saved, text, json.dumps(reply)])


def _append_steps(db: sqlite3.Connection, node: Node, saved: int) -> None:
    if node.origin and not saved:
        db.execute(
            """INSERT INTO step_runs SELECT ?, stop, data FROM step_runs
            WHERE message = ? AND stop <= ?""",
            [node.id, *node.origin],
        )
        saved = _saved_steps(db, node.id)
    for start in range(saved, len(node.steps), LONGEST_RUN):
        run = node.steps[start : start + LONGEST_RUN]
        row = [node.id, start + len(run), pack_steps(run)]
        db.execute("INSERT INTO step_runs VALUES (?, ?, ?)", row)
