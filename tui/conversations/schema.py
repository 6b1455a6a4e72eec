"""The store's tables. To change them, append a migration; never edit one that has been released."""

import sqlite3

APPLICATION_ID = 0x676C6173

MIGRATIONS: list[list[str]] = [
    [
        f"PRAGMA application_id = {APPLICATION_ID}",
        """CREATE TABLE conversations (
            id TEXT PRIMARY KEY, label TEXT NOT NULL, title TEXT NOT NULL, system TEXT NOT NULL,
            raw INTEGER NOT NULL, selected TEXT, created REAL NOT NULL, updated REAL NOT NULL,
            draft TEXT NOT NULL, document TEXT NOT NULL)""",
        "CREATE INDEX conversations_by_time ON conversations (updated)",
        """CREATE TABLE messages (
            number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE,
            conversation TEXT NOT NULL REFERENCES conversations ON DELETE CASCADE,
            parent TEXT NOT NULL, selected TEXT, role TEXT NOT NULL, created REAL NOT NULL,
            text TEXT NOT NULL, reply TEXT)""",
        "CREATE INDEX messages_by_conversation ON messages (conversation)",
        """CREATE TABLE steps (
            message TEXT NOT NULL REFERENCES messages (id) ON DELETE CASCADE,
            chunk INTEGER NOT NULL, data BLOB NOT NULL, PRIMARY KEY (message, chunk))""",
        "CREATE TABLE state (key TEXT PRIMARY KEY, value TEXT NOT NULL)",
        """CREATE VIRTUAL TABLE search USING fts5 (
            text, content = messages, content_rowid = number,
            tokenize = 'unicode61 remove_diacritics 2')""",
        """CREATE TRIGGER message_added AFTER INSERT ON messages BEGIN
            INSERT INTO search (rowid, text) VALUES (new.number, new.text); END""",
        """CREATE TRIGGER message_removed AFTER DELETE ON messages BEGIN
            INSERT INTO search (search, rowid, text) VALUES ('delete', old.number, old.text);
            END""",
        """CREATE TRIGGER message_changed AFTER UPDATE ON messages WHEN old.text != new.text BEGIN
            INSERT INTO search (search, rowid, text) VALUES ('delete', old.number, old.text);
            INSERT INTO search (rowid, text) VALUES (new.number, new.text); END""",
    ],
    ["ALTER TABLE messages ADD COLUMN details TEXT"],
    [
        "ALTER TABLE conversations ADD COLUMN setup TEXT NOT NULL DEFAULT '{}'",
        "ALTER TABLE conversations ADD COLUMN imported INTEGER NOT NULL DEFAULT 0",
        "ALTER TABLE conversations ADD COLUMN draft_attached TEXT NOT NULL DEFAULT '[]'",
        "ALTER TABLE conversations ADD COLUMN follows_branch INTEGER NOT NULL DEFAULT 0",
        "ALTER TABLE conversations ADD COLUMN draft_writer TEXT NOT NULL DEFAULT ''",
        "ALTER TABLE conversations ADD COLUMN document_writer TEXT NOT NULL DEFAULT ''",
        "ALTER TABLE messages ADD COLUMN attached TEXT NOT NULL DEFAULT '[]'",
        "ALTER TABLE messages ADD COLUMN rest TEXT NOT NULL DEFAULT ''",
        # Whose draft or document this is, where another instance's took its place.
        "ALTER TABLE messages ADD COLUMN kept_for TEXT",
        "CREATE INDEX kept_messages ON messages (kept_for) WHERE kept_for IS NOT NULL",
        # Removed only for being empty, and so, unlike a deleted one, free to come back.
        "CREATE TABLE emptied (id TEXT PRIMARY KEY) WITHOUT ROWID",
        """CREATE TABLE step_runs (
            message TEXT NOT NULL REFERENCES messages (id) ON DELETE CASCADE,
            stop INTEGER NOT NULL, data BLOB NOT NULL, PRIMARY KEY (message, stop))""",
        # What a streaming reply has gained since its row was written.
        """CREATE TABLE tails (
            message TEXT NOT NULL REFERENCES messages (id) ON DELETE CASCADE,
            start INTEGER NOT NULL, text TEXT NOT NULL, reply TEXT NOT NULL,
            PRIMARY KEY (message, start))""",
        "DROP TRIGGER message_added",
        "DROP TRIGGER message_removed",
        "DROP TRIGGER message_changed",
        "DROP TABLE search",
        """CREATE VIRTUAL TABLE search USING fts5 (
            text, rest, content = messages, content_rowid = number,
            tokenize = 'unicode61 remove_diacritics 2')""",
        "INSERT INTO search (search) VALUES ('rebuild')",
        """CREATE TRIGGER message_added AFTER INSERT ON messages BEGIN
            INSERT INTO search (rowid, text, rest) VALUES (new.number, new.text, new.rest); END""",
        """CREATE TRIGGER message_removed AFTER DELETE ON messages BEGIN
            INSERT INTO search (search, rowid, text, rest)
            VALUES ('delete', old.number, old.text, old.rest); END""",
        """CREATE TRIGGER message_changed AFTER UPDATE OF text, rest ON messages
            WHEN old.text != new.text OR old.rest != new.rest BEGIN
            INSERT INTO search (search, rowid, text, rest)
            VALUES ('delete', old.number, old.text, old.rest);
            INSERT INTO search (rowid, text, rest) VALUES (new.number, new.text, new.rest); END""",
        """CREATE TABLE documents (
            number INTEGER PRIMARY KEY, is_indexed INTEGER NOT NULL,
            conversation TEXT NOT NULL UNIQUE REFERENCES conversations ON DELETE CASCADE)""",
        """CREATE VIRTUAL TABLE document_search USING fts5 (
            text, tokenize = 'unicode61 remove_diacritics 2')""",
        """INSERT INTO documents (conversation, is_indexed)
            SELECT id, 1 FROM conversations WHERE length(document)""",
        """INSERT INTO document_search (rowid, text)
            SELECT number, document FROM documents JOIN conversations ON id = conversation""",
        """CREATE TRIGGER document_added AFTER INSERT ON conversations WHEN new.document != '' BEGIN
            INSERT INTO documents (conversation, is_indexed) VALUES (new.id, 0); END""",
        """CREATE TRIGGER document_changed AFTER UPDATE OF document ON conversations BEGIN
            INSERT INTO documents (conversation, is_indexed) VALUES (new.id, 0)
            ON CONFLICT (conversation) DO UPDATE SET is_indexed = 0; END""",
        """CREATE TRIGGER document_removed AFTER DELETE ON documents BEGIN
            DELETE FROM document_search WHERE rowid = old.number; END""",
    ],
]


def version_of(db: sqlite3.Connection) -> int:
    return int(db.execute("PRAGMA user_version").fetchone()[0])


def migrate(db: sqlite3.Connection) -> None:
    with db:
        db.execute("BEGIN IMMEDIATE")  # another instance may be doing the same
        for version, statements in list(enumerate(MIGRATIONS, 1))[version_of(db) :]:
            for statement in statements:
                db.execute(statement)
            db.execute(f"PRAGMA user_version = {version}")
