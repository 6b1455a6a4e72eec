"""Opening the store's file, without ever harming one that we do not understand."""

import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from glasschat.tui.conversations import schema
from glasschat.tui.conversations.codec import DAMAGE
from glasschat.weights.errors import GlasschatError
from glasschat.weights.paths import own_folder

BUSY_SECONDS = 2


class StoreError(GlasschatError):
    pass


def store_path() -> Path:
    return own_folder("data") / "conversations.db"


@contextmanager
def explained(path: Path | None) -> Iterator[None]:
    try:
        yield
    except (sqlite3.OperationalError, OSError) as error:
        reason = getattr(error, "strerror", error)
        raise StoreError(
            f"Cannot use {path}: {reason}. Check its permissions and the free disk space."
        ) from error
    except (sqlite3.Error, zlib.error, *DAMAGE) as error:
        raise StoreError(
            f"{path} is damaged ({error}), and has been left as it is. "
            "Restore it from a backup, or move it away to start afresh."
        ) from error


def connect(path: Path | None) -> sqlite3.Connection:
    """With no path, the store lives in memory."""
    if path and not path.exists():
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.touch(mode=0o600)  # SQLite gives its side files the same mode
    db = sqlite3.connect(path or ":memory:", timeout=BUSY_SECONDS, isolation_level=None)
    try:
        version, owner, tables = db.execute(
            "SELECT user_version, application_id, (SELECT count(*) FROM sqlite_master) "
            "FROM pragma_user_version, pragma_application_id"
        ).fetchone()
        if tables and owner != schema.APPLICATION_ID:
            raise StoreError(
                f"{path} is not a glasschat store, and has been left as it is. Move it away."
            )
        if version > len(schema.MIGRATIONS):
            raise StoreError(
                f"{path} is from a newer glasschat, and has been left as it is. Upgrade glasschat."
            )
        if version < len(schema.MIGRATIONS):
            schema.migrate(db)
        for pragma in (
            "journal_mode = WAL",
            "synchronous = NORMAL",
            "foreign_keys = ON",
            "secure_delete = ON",
        ):
            db.execute(f"PRAGMA {pragma}")
    except BaseException:
        db.close()
        raise
    return db
