"""Conversations in SQLite, saved as they happen."""

import json
import re
import time
import zlib
from functools import partial
from pathlib import Path
from typing import NamedTuple

from glasschat.engine.steps import Step
from glasschat.tui.conversations import codec
from glasschat.tui.conversations.database import connect, explained
from glasschat.tui.conversations.tree import Conversation, Node
from glasschat.weights.common.errors import UsageError

CHUNK = 32  # steps to a row
_OWN_FIELDS = ("title", "system", "raw", "created", "updated", "draft", "document")


class Summary(NamedTuple):
    id: str
    label: str
    updated: float
    messages: int
    excerpt: str = ""


class Store:
    def __init__(self, path: Path | None) -> None:
        self.path = path
        with explained(path):
            self._db = connect(path)

    def close(self) -> None:
        self._db.close()

    def save(self, conversation: Conversation) -> None:
        """All that changed, in one transaction. If it fails, the next save tries it all again."""
        c, db = conversation, self._db
        with explained(self.path), db:
            db.execute("BEGIN IMMEDIATE")
            known = db.execute("SELECT 1 FROM conversations WHERE id = ?", [c.id]).fetchone()
            nodes = [node for node in (c.changed if known else c.walk()) if node.parent]
            c.updated = time.time() if known else c.updated
            # Another instance may have renamed it, so a title is only ever set by `rename`.
            db.execute(
                f"""INSERT INTO conversations (id, label, selected, {", ".join(_OWN_FIELDS)})
                VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE SET
                label = iif(title = '', excluded.label, title), selected = excluded.selected,
                system = excluded.system, raw = excluded.raw, updated = excluded.updated,
                draft = excluded.draft, document = excluded.document""",
                [
                    c.id,
                    c.label,
                    c.root.selected and c.root.selected.id,
                    *(getattr(c, f) for f in _OWN_FIELDS),
                ],
            )
            for node in nodes:
                self._save_message(c.id, node, node.saved_steps if known else 0)
            db.executemany(
                "DELETE FROM messages WHERE id = ?1 AND NOT EXISTS "
                "(SELECT 1 FROM messages WHERE conversation = ?2 AND parent = ?1)",
                [(node.id, c.id) for node in c.removed],
            )
            if not (c.root.children or c.draft or c.document):
                db.execute(
                    "DELETE FROM conversations WHERE id = ?1 AND NOT EXISTS "
                    "(SELECT 1 FROM messages WHERE conversation = ?1)",
                    [c.id],
                )
        for node in nodes:
            node.saved_steps, node.origin = len(node.ids), None
            node.fetch_steps = partial(self._read_steps, node.id)
        c.changed.clear()
        c.removed.clear()

    def _save_message(self, conversation: str, node: Node, saved: int) -> None:
        assert node.parent is not None
        reply, details = codec.reply_to_json(node), codec.details_to_json(node)
        self._db.execute(
            """INSERT INTO messages
            (id, conversation, parent, selected, role, created, text, reply, details)
            VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE SET
            selected = excluded.selected,
            text = iif(?10, excluded.text, text), reply = iif(?10, excluded.reply, reply)""",
            [
                node.id,
                conversation,
                node.parent.id,
                node.selected and node.selected.id,
                node.role,
                node.created,
                node.text,
                reply and json.dumps(reply),
                json.dumps(details) if details else None,
                node.ours,
            ],
        )
        if saved == len(node.ids):
            return
        if node.origin and not saved:
            origin, shared = node.origin
            copied = self._db.execute(
                (
                    "INSERT INTO steps SELECT ?, chunk, data FROM steps WHERE message = ? AND "
                    "chunk < ?"
                ),
                [node.id, origin, shared // CHUNK],
            )
            saved = copied.rowcount * CHUNK
        for start in range(saved - saved % CHUNK, len(node.steps), CHUNK):
            rows = [codec.step_to_json(step) for step in node.steps[start : start + CHUNK]]
            data = zlib.compress(json.dumps(rows, separators=(",", ":")).encode(), 1)
            self._db.execute("REPLACE INTO steps VALUES (?, ?, ?)", [node.id, start // CHUNK, data])

    def _read_steps(self, message: str) -> list[Step]:
        with explained(self.path):
            chunks = self._db.execute(
                "SELECT data FROM steps WHERE message = ? ORDER BY chunk", [message]
            )
            return [
                codec.step_from_json(row)
                for (data,) in chunks
                for row in json.loads(zlib.decompress(data))
            ]

    def load(self, name: str) -> Conversation:
        """By its id, the start of its id, or `last`."""
        with explained(self.path):
            found = self._db.execute(
                f"""SELECT id, selected, {", ".join(_OWN_FIELDS)} FROM conversations
                WHERE ?1 = 'last' OR (id >= ?1 AND id < ?1 || '~' AND ?1 != '')
                ORDER BY updated DESC LIMIT 2 - (?1 = 'last')""",
                [name.strip().lower().encode(errors="replace").decode()],
            ).fetchall()
        if len(found) != 1:
            problem = (
                "More than one conversation matches" if found else "No stored conversation matches"
            )
            raise UsageError(f"{problem} {name!r}. See `glasschat history list`.")
        identifier, selected, *values = found[0]
        conversation = Conversation(identifier, **dict(zip(_OWN_FIELDS, values, strict=True)))
        conversation.raw = bool(conversation.raw)
        with explained(self.path):
            self._load_messages(conversation, selected)
        return conversation

    def _load_messages(self, conversation: Conversation, selected: str | None) -> None:
        rows = self._db.execute(
            "SELECT id, parent, selected, role, created, text, reply, details FROM messages "
            "WHERE conversation = ? ORDER BY number",
            [conversation.id],
        ).fetchall()
        nodes, choices = {"": conversation.root}, {"": selected}
        for identifier, _, choices[identifier], role, created, text, reply, details in rows:
            node = Node(role, text)
            if details:
                node = codec.node_from_json({"role": role, "content": text, **json.loads(details)})
            node.id, node.created, node.ours = identifier, created, False
            nodes[identifier] = node
            if reply:
                codec.read_reply(node, json.loads(reply))
                node.held_steps, node.saved_steps = None, len(node.ids)
                node.fetch_steps = partial(self._read_steps, identifier)
        for identifier, parent_id, *_ in rows:
            node, parent = nodes[identifier], nodes.get(parent_id, conversation.root)
            node.parent = parent
            parent.children.append(node)
            if parent.selected is None or choices[parent.id] == identifier:
                parent.selected = node

    def summaries(self, query: str = "", limit: int = 200) -> list[Summary]:
        """The newest first. With a query: those whose title or one message has all its words."""
        columns = "id, label, updated, (SELECT count(*) FROM messages WHERE conversation = c.id)"
        query = query.encode(errors="replace").decode().strip()
        words = re.findall(r"[^\W_]+", query)[:32]
        with explained(self.path):
            hits: dict[str, int] = {}
            if words:
                rows = self._db.execute(
                    "SELECT conversation, number FROM search JOIN messages ON number = "
                    "search.rowid "
                    "WHERE search MATCH ? ORDER BY search.rowid DESC",
                    [" ".join(f'"{word}"*' for word in words)],
                )
                for conversation, number in rows:
                    hits.setdefault(conversation, number)
                    if len(hits) == limit:
                        break
                rows.close()
            found = self._db.execute(
                f"""SELECT {columns} FROM conversations c
                WHERE instr(lower(label), lower(?)) OR id IN (SELECT value FROM json_each(?))
                ORDER BY updated DESC LIMIT ?""",
                [query, json.dumps(list(hits)), limit],
            ).fetchall()
            return [
                Summary(*row)._replace(excerpt=self._excerpt(hits.get(row[0]), words))
                for row in found
            ]

    def _excerpt(self, number: int | None, words: list[str]) -> str:
        if number is None:
            return ""
        (text,) = self._db.execute(
            (
                "SELECT substr(text, max(1, instr(lower(text), lower(?)) - 20), 100) FROM "
                "messages WHERE number = ?"
            ),
            [words[0], number],
        ).fetchone()
        return " ".join(text.split())

    def rename(self, conversation: str, title: str) -> None:
        with explained(self.path):
            self._db.execute(
                "UPDATE conversations SET title = ?1, label = ?1 WHERE id = ?2",
                [title, conversation],
            )

    def delete(self, conversation: str) -> None:
        """Leaves none of its words in the file, the search index or the write-ahead log."""
        with explained(self.path):
            self._db.execute("DELETE FROM conversations WHERE id = ?", [conversation])
            self._db.execute("INSERT INTO search (search) VALUES ('optimize')")
            self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def recent_prompts(self, limit: int = 100) -> list[str]:
        """Oldest first."""
        with explained(self.path):
            rows = self._db.execute(
                """SELECT text FROM messages m JOIN conversations c ON c.id = m.conversation
                WHERE role = 'user' AND NOT raw AND length(text) < 20000
                ORDER BY number DESC LIMIT ?""",
                [limit],
            ).fetchall()
        return [text for (text,) in reversed(rows)]

    def recall(self, key: str) -> str | None:
        with explained(self.path):
            row = self._db.execute("SELECT value FROM state WHERE key = ?", [key]).fetchone()
        return str(row[0]) if row else None

    def remember(self, key: str, value: str) -> None:
        with explained(self.path):
            self._db.execute("REPLACE INTO state VALUES (?, ?)", [key, value])
