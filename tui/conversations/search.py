"""Listing and searching conversations."""

import json
import re
import sqlite3
from typing import NamedTuple

from glasschat.tui.conversations.reading import whole_reply
from glasschat.tui.conversations.tree import Conversation

MOST_WORDS = 32
EXCERPT_LENGTH = 100
EXCERPT_LEAD = 20


class Summary(NamedTuple):
    id: str
    label: str
    updated: float
    messages: int
    excerpt: str = ""
    hit: str = ""  # the id of the message that a search matched


def query_words(query: str) -> list[str]:
    return re.findall(r"[^\W_]+", query)[:MOST_WORDS]


def _excerpt(text: str, words: list[str]) -> str:
    found = re.search(re.escape(words[0]), text, re.IGNORECASE)
    start = max(0, found.start() - EXCERPT_LEAD) if found else 0
    return " ".join(text[start : start + EXCERPT_LENGTH].split())


def index_is_behind(db: sqlite3.Connection) -> bool:
    query = "SELECT 1 FROM tails UNION ALL SELECT 1 FROM documents WHERE NOT is_indexed LIMIT 1"
    return db.execute(query).fetchone() is not None


def update_index(db: sqlite3.Connection) -> None:
    """Streaming replies and documents change too often to be indexed by every save."""
    rows = db.execute("SELECT * FROM messages WHERE id IN (SELECT message FROM tails)").fetchall()
    for row in rows:
        text, reply = whole_reply(db, row)
        db.execute(
            "UPDATE messages SET text = ?, reply = ? WHERE id = ?",
            [text, json.dumps(reply), row["id"]],
        )
    db.execute("DELETE FROM tails")
    db.execute(
        """REPLACE INTO document_search (rowid, text) SELECT number, document
        FROM documents JOIN conversations ON id = conversation WHERE NOT is_indexed"""
    )
    db.execute("UPDATE documents SET is_indexed = 1 WHERE NOT is_indexed")


def find(db: sqlite3.Connection, query: str, limit: int) -> list[Summary]:
    query = query.encode(errors="replace").decode().strip()
    words = query_words(query)
    hits = _hits(db, words, limit) if words else {}
    rows = db.execute(
        """SELECT id, label, updated, (SELECT count(*) FROM messages WHERE conversation = c.id)
        FROM conversations c
        WHERE instr(lower(label), lower(?)) OR id IN (SELECT value FROM json_each(?))
        ORDER BY updated DESC LIMIT ?""",
        [query, json.dumps(list(hits)), limit],
    )
    summaries = [Summary(*row) for row in rows]
    return [_with_hit(db, s, hits[s.id], words) if s.id in hits else s for s in summaries]


def _hits(db: sqlite3.Connection, words: list[str], limit: int) -> dict[str, int | None]:
    """For each conversation that matches: the number of a message, or None for its document."""
    pattern = " ".join(f'"{word}"*' for word in words)
    hits: dict[str, int | None] = {}
    # From the newest message back, since a common word is in nearly all of them.
    in_messages = db.execute(
        """SELECT conversation, number FROM search JOIN messages ON number = search.rowid
        WHERE search MATCH ? ORDER BY search.rowid DESC""",
        [pattern],
    )
    for conversation, number in in_messages:
        hits.setdefault(conversation, number)
        if len(hits) == limit:
            break
    in_messages.close()
    in_documents = db.execute(
        """SELECT conversation, NULL FROM document_search
        JOIN documents ON number = document_search.rowid WHERE document_search MATCH ?""",
        [pattern],
    )
    # The document outranks a message, since it is what opens.
    return hits | dict(map(tuple, in_documents))


def _with_hit(
    db: sqlite3.Connection, summary: Summary, number: int | None, words: list[str]
) -> Summary:
    if number is None:
        found = db.execute("SELECT '', document FROM conversations WHERE id = ?", [summary.id])
    else:
        found = db.execute("SELECT id, text || rest FROM messages WHERE number = ?", [number])
    hit, text = found.fetchone()
    return summary._replace(excerpt=_excerpt(text, words), hit=hit)


def find_in_memory(conversation: Conversation, query: str) -> Summary | None:
    """For one that could not be saved, and so is in no index."""
    nodes = list(conversation.walk())
    summary = Summary(conversation.id, conversation.label, conversation.updated, len(nodes))
    words = query_words(query)
    texts = [("", conversation.document), *((n.id, n.text + n.rest) for n in reversed(nodes))]
    for hit, text in texts if words else ():
        folded = text.casefold()
        if all(word.casefold() in folded for word in words):
            return summary._replace(excerpt=_excerpt(text, words), hit=hit)
    return summary if query.strip().casefold() in summary.label.casefold() else None
