"""Saving off the event loop, with no screen."""

import asyncio
import re
import sqlite3
import threading
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from glasschat.tui.conversations import exchange
from glasschat.tui.conversations.database import StoreError, store_path
from glasschat.tui.conversations.store import Store
from glasschat.tui.conversations.tree import Conversation, Node
from glasschat.tui.session import storage as module
from glasschat.tui.session.storage import Storage
from tests.platforms.marks import PRIVATE_MODE
from tests.support.conversations import exchange_of, grow
from tests.support.waiting import HANG_SECONDS, eventually


class Watched(Storage):
    def __init__(self, save=True):
        self.events = []
        super().__init__(
            save=save,
            on_status=lambda: self.events.append(self.status),
            on_problem=self.events.append,
            on_deleted=self.events.append,
        )


@pytest.fixture
def storage(monkeypatch):
    for name in ("LOCK_PATIENCE_SECONDS", "BUSY_SECONDS", "SAVE_SECONDS", "LOCKED_RETRY_SECONDS"):
        monkeypatch.setattr(module, name, 0.01)
    with closing(Watched()) as watched:
        yield watched


@contextmanager
def locked(kind="IMMEDIATE"):
    with closing(sqlite3.connect(store_path(), isolation_level=None)) as db:
        db.execute(f"BEGIN {kind}")
        yield


def on_disk(name="last"):
    with closing(Store(store_path())) as store:
        return exchange.to_json(store.load(name))


async def test_what_changes_during_a_save_is_saved_next(storage, monkeypatch):
    entered, release = threading.Event(), threading.Event()
    write = Store.write

    def held(store, changes):
        entered.set()
        release.wait(HANG_SECONDS)
        return write(store, changes)

    monkeypatch.setattr(Store, "write", held)
    storage.note(conversation := exchange_of())
    await eventually(entered.is_set)
    grow(conversation, "to you")
    conversation.draft = "typed meanwhile"
    storage.note(conversation)
    assert await storage.recent_prompts() == ["hello"]
    assert await storage.load("last") is conversation
    release.set()
    await storage.flush()
    assert on_disk() == exchange.to_json(conversation)
    assert storage.events == []


@pytest.mark.parametrize("from_start", [False, True])
async def test_a_locked_store_is_reported_once_and_loses_nothing(storage, from_start):
    if not from_start:
        await storage.open()
    with locked("EXCLUSIVE"):
        await storage.open()
        storage.note(conversation := exchange_of())
        await storage.flush()
        await storage.flush()
        assert storage.status == "not saved"
        assert [found.hit for found in await storage.summaries("day")] == [conversation.leaf.id]
        assert await storage.recent_prompts() == ["hello"]
    await eventually(lambda: not storage.status)
    assert [event[-20:] for event in storage.events] == ["not saved", "will be tried again.", ""]
    assert on_disk() == exchange.to_json(conversation)


async def test_released_steps_are_read_past_a_lock(storage):
    storage.note(conversation := exchange_of())
    steps = conversation.leaf.steps
    await storage.flush()
    storage.release_steps(Conversation())
    assert conversation.leaf.held_steps is None
    with locked():
        assert conversation.leaf.steps == steps


async def test_deleting_undoing_and_being_deleted_elsewhere(storage, cli):
    storage.note(conversation := exchange_of())
    await storage.flush()
    await storage.rename(conversation.id, "Named")
    with locked(), pytest.raises(StoreError):
        await storage.delete(conversation.id)
    grow(conversation, "more")
    storage.note(conversation)
    copy = await storage.delete(conversation.id)
    storage.note(conversation)
    assert (await storage.summaries(""), await storage.recent_prompts()) == ([], [])
    storage.note(copy)
    assert [(s.id, s.label) for s in await storage.summaries("more")] == [(copy.id, "Named")]
    assert on_disk() == exchange.to_json(conversation)
    cli("history", "delete", "last")
    grow(copy, "again")
    storage.note(copy)
    assert await storage.summaries("") == []
    assert storage.events == [copy]


@pytest.mark.parametrize("fault", ["locked", "damaged", "full"])
def test_closing_rescues_everything_whole(storage, cli, fault):
    first = exchange_of("alpha", "bravo " * 3000, system="charlie", draft="delta")
    first.add(first.root, Node("user", "echo \x1b[2J"))
    second = Conversation(raw=True, document="foxtrot " * 3000)

    async def run():
        await storage.open()
        if fault == "full":
            await storage.call(lambda store: store._db.execute("PRAGMA max_page_count = 1"))
        storage.note(first)
        storage.note(second)

    if fault == "damaged":
        store_path().write_bytes(b"junk" * 2000)
    if fault == "locked":
        with locked():
            asyncio.run(run())
            text = storage.close()
    else:
        asyncio.run(run())
        text = storage.close()
    assert all(word in text for word in ("alpha", "bravo", "charlie", "delta", "echo", "foxtrot"))
    assert "\x1b" not in text
    assert storage.close() == ""
    file = Path(re.search(r"also in (.*), which", text)[1])
    assert file.stat().st_mode & 0o777 == PRIVATE_MODE
    store_path().unlink()
    names = cli("history", "import", file).out.split()
    assert list(map(on_disk, names)) == [exchange.to_json(first), exchange.to_json(second)]


async def test_closing_saves_and_no_save_writes_nothing(storage, home):
    with closing(Watched(save=False)) as private:
        private.note(exchange_of())
        assert len(await private.summaries("day")) == 1
        assert (private.status, private.close()) == ("not saved", "")
    assert {path.name for path in home.iterdir()} <= {"cache"}
    storage.note(conversation := exchange_of())
    assert storage.close() == ""
    assert on_disk() == exchange.to_json(conversation)
