"""Conversations in SQLite, saved as they happen."""

import sqlite3
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from glasschat.engine.steps import Step
from glasschat.tui.conversations import prompts, reading, search, writing
from glasschat.tui.conversations.changes import Changes, capture, confirm, has_changes
from glasschat.tui.conversations.database import (
    BUSY_SECONDS,
    StoreError,
    connect,
    connect_to_read,
    explained,
)
from glasschat.tui.conversations.search import Summary
from glasschat.tui.conversations.tree import Conversation
from glasschat.weights.common.errors import UsageError


class Store:
    """The stored conversations, for one thread at a time.

    `read_steps` and `sent_prompts` may be called from any thread, and never wait.
    """

    def __init__(self, path: Path | None, patience: float = BUSY_SECONDS) -> None:
        self.path = path
        self._has_written = False
        with explained(path):
            self._db = connect(path, patience)
            self.read_only = bool(self._db.execute("PRAGMA query_only").fetchone()[0])

    def close(self) -> None:
        if self._has_written:
            self._update_index()
        self._db.close()

    def set_patience(self, seconds: float) -> None:
        """How long to wait for another program's lock."""
        self._db.execute(f"PRAGMA busy_timeout = {int(seconds * 1000)}")

    @contextmanager
    def _transaction(self, kind: str) -> Iterator[sqlite3.Connection]:
        with explained(self.path), self._db:
            self._db.execute(f"BEGIN {kind}")
            yield self._db

    @contextmanager
    def _reader(self) -> Iterator[sqlite3.Connection]:
        with explained(self.path):
            if self.path is None or self.read_only:  # a copy that nothing else locks or flushes
                yield self._db
            else:
                with closing(connect_to_read(self.path)) as db:
                    yield db

    def save(self, conversation: Conversation) -> bool:
        """False if it has been deleted. If saving fails, the next save tries it all again."""
        if has_changes(conversation):
            changes = capture(conversation)
            if not self.write(changes):
                return False
            confirm(conversation, changes, self.read_steps)
        return True

    def add(self, conversations: Iterable[Conversation]) -> None:
        """New ones, all or none, with one flush of the disk."""
        self.write(*map(capture, filter(has_changes, conversations)))

    def write(self, *all_changes: Changes) -> bool:
        """All or nothing. False if a conversation has been deleted."""
        try:
            with self._transaction("IMMEDIATE") as db:
                for changes in all_changes:
                    writing.write_changes(db, changes)
        except writing.DeletedError:
            return False
        self._has_written = True
        return True

    def read_steps(self, message: str) -> list[Step]:
        with self._reader() as db:
            return reading.read_steps(db, message)

    def load(self, name: str) -> Conversation:
        """By its id, the start of its id, or `last`."""
        with self._transaction("DEFERRED") as db:
            found = db.execute(
                """SELECT id FROM conversations
                WHERE ?1 = 'last' OR (id >= ?1 AND id < ?1 || '~' AND ?1 != '')
                ORDER BY updated DESC LIMIT 2 - (?1 = 'last')""",
                [name.strip().lower().encode(errors="replace").decode()],
            ).fetchall()
            if len(found) == 1:
                return reading.read_conversation(db, found[0]["id"], self.read_steps)
        problem = "More than one conversation" if found else "No stored conversation"
        raise UsageError(f"{problem} matches {name!r}. See `glasschat history list`.")

    def load_all(self) -> Generator[Conversation]:
        """One at a time, the oldest first."""
        with self._transaction("DEFERRED") as db:
            for (identifier,) in db.execute("SELECT id FROM conversations ORDER BY updated"):
                yield reading.read_conversation(db, identifier, self.read_steps)

    def summaries(self, query: str = "", limit: int = 200) -> list[Summary]:
        """The newest first. With a query: those whose title, document or one message has it all."""
        if query:
            self._update_index()
        with self._transaction("DEFERRED") as db:
            return search.find(db, query, limit)

    def _update_index(self) -> None:
        # A store that cannot be written can still be searched, but for its newest words.
        with suppress(StoreError), explained(self.path):
            if search.index_is_behind(self._db):
                with self._transaction("IMMEDIATE") as db:
                    search.update_index(db)

    def rename(self, conversation: str, title: str) -> None:
        """With no title, it goes by its first words again."""
        label = title or self.load(conversation).opening
        with explained(self.path):
            self._db.execute(
                "UPDATE conversations SET title = ?, label = ? WHERE id = ?",
                [title, label, conversation],
            )

    def delete(self, conversation: str) -> None:
        """Leaves none of its words in the file, the search index or the write-ahead log."""
        with self._transaction("IMMEDIATE") as db:
            db.execute("DELETE FROM conversations WHERE id = ?", [conversation])
            db.execute("DELETE FROM emptied WHERE id = ?", [conversation])
            for index in ("search", "document_search"):
                db.execute(f"INSERT INTO {index} ({index}) VALUES ('optimize')")
        with explained(self.path):
            self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def sent_prompts(self, limit: int = prompts.MOST_PROMPTS) -> list[prompts.SentPrompt]:
        with self._reader() as db:
            return prompts.stored_prompts(db, limit)

    def recall(self, key: str) -> str | None:
        with explained(self.path):
            row = self._db.execute("SELECT value FROM state WHERE key = ?", [key]).fetchone()
        return str(row[0]) if row else None

    def remember(self, key: str, value: str) -> None:
        with explained(self.path):
            self._db.execute("REPLACE INTO state VALUES (?, ?)", [key, value])
