"""Opening the store's file, without ever harming one that we do not understand."""

import os
import shutil
import sqlite3
import struct
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import quote

from glasschat.tui.conversations import schema
from glasschat.tui.conversations.codec import DAMAGE
from glasschat.weights.common.errors import GlasschatError
from glasschat.weights.common.paths import own_folder

BUSY_SECONDS = 2


class StoreError(GlasschatError):
    pass


class LockedError(StoreError):
    pass


class DamagedError(StoreError):
    pass


def store_path() -> Path:
    return own_folder("data") / "conversations.db"


@contextmanager
def explained(path: Path | None) -> Iterator[None]:
    try:
        yield
    except (sqlite3.OperationalError, OSError) as error:
        if getattr(error, "sqlite_errorname", "").startswith(("SQLITE_BUSY", "SQLITE_LOCKED")):
            raise LockedError(
                f"{path} is locked by another program. Close it, or wait for it to finish."
            ) from error
        reason = getattr(error, "strerror", error)
        raise StoreError(
            f"Cannot use {path}: {reason}. Check its permissions and the free disk space."
        ) from error
    except (sqlite3.Error, zlib.error, struct.error, *DAMAGE) as error:
        raise DamagedError(
            f"{path} is damaged ({error}), and has been left as it is. "
            "Restore it from a backup, or move it away to start afresh."
        ) from error


def _open(name: Path | str, patience: float = 0, *, shared: bool = False) -> sqlite3.Connection:
    """Threads that share a connection at the same time must not share its statements."""
    return sqlite3.connect(
        name,
        timeout=patience,
        isolation_level=None,
        check_same_thread=False,
        cached_statements=0 if shared else 128,
    )


def connect_to_read(path: Path) -> sqlite3.Connection:
    """It reads past a writer, and fails at once where it would have to wait."""
    # Not `as_uri`: SQLite refuses the host that it would name for a folder on a Windows network.
    name = quote(os.fsencode(path.absolute()), safe="")
    return sqlite3.connect(f"file:{name}?mode=ro", timeout=0, uri=True)


def connect(path: Path | None, patience: float) -> sqlite3.Connection:
    """With no path, the store lives in memory."""
    if path and not path.exists():
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.touch(mode=0o600)  # SQLite gives its side files the same mode
    if path and not (os.access(path, os.W_OK) and os.access(path.resolve().parent, os.W_OK)):
        db = _private_copy(path.resolve())
        access = "query_only = ON"
    else:
        db = _open(path or ":memory:", patience, shared=path is None)
        access = "journal_mode = WAL"
    db.row_factory = sqlite3.Row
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
        db.execute("PRAGMA secure_delete = ON")  # before a migration drops anything
        if version < len(schema.MIGRATIONS):
            schema.migrate(db)
        for pragma in (
            access,
            "synchronous = FULL",  # what has been saved outlasts a power cut
            "fullfsync = ON",  # on macOS too
            "foreign_keys = ON",
        ):
            db.execute(f"PRAGMA {pragma}")
    except BaseException:
        db.close()
        raise
    return db


def _private_copy(path: Path) -> sqlite3.Connection:
    """Of a read-only store. Even reading it takes side files, and may take a migration."""
    copy = _open("", shared=True)  # a temporary file, gone when it is closed
    with TemporaryDirectory() as folder:
        shutil.copyfile(path, Path(folder, "store"))
        with suppress(FileNotFoundError):  # the latest saves may still be in the log
            shutil.copyfile(f"{path}-wal", Path(folder, "store-wal"))
        with closing(sqlite3.connect(Path(folder, "store"))) as source:
            source.backup(copy)
    return copy
