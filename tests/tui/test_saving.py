"""A crash loses at most a second: how soon a change is saved, and what half a save leaves."""

import asyncio
import shutil
from contextlib import closing
from types import SimpleNamespace

from glasschat.tui.conversations import exchange
from glasschat.tui.conversations.database import store_path
from glasschat.tui.conversations.store import Store
from glasschat.tui.conversations.tree import Node
from tests.support.app import screenless
from tests.support.conversations import exchange_of, grow, last_saved
from tests.support.waiting import until

KEYS_A_SECOND = 10


async def test_typing_without_a_pause_is_saved_within_a_second(folder, monkeypatch):
    async with screenless(folder) as chat:
        loop = asyncio.get_running_loop()
        clock = SimpleNamespace(now=loop.time())
        with monkeypatch.context() as patch:
            patch.setattr(loop, "time", lambda: clock.now)  # its timers follow this clock alone
            for typed in range(1, 3 * KEYS_A_SECOND):
                chat.session.drafter.set_text("z" * typed)
                clock.now += 1 / KEYS_A_SECOND
                due = typed - KEYS_A_SECOND + 1
                await asyncio.to_thread(until, lambda due=due: len(last_saved().draft) >= due)


def test_a_kill_between_any_two_statements_leaves_the_last_save_whole(tmp_path):
    """A killed process leaves its files as they are, so a copy of them stands for a kill."""
    remains = []

    def copy_files(statement):
        (folder := tmp_path / str(len(remains))).mkdir()
        for suffix in ("", "-wal"):
            shutil.copy(f"{store_path()}{suffix}", folder)
        remains.append(folder / store_path().name)

    with closing(Store(store_path())) as store:
        store.save(conversation := exchange_of())
        before = exchange.to_json(store.load("last"))
        grow(conversation, "word " * 3000)
        conversation.add(conversation.leaf, Node("user", "and then?"))
        conversation.draft = "unsent"
        store._db.execute("PRAGMA cache_size = 1")  # so that unfinished pages reach the disk
        store._db.set_trace_callback(copy_files)
        store.save(conversation)
        store._db.set_trace_callback(None)
        copy_files("")

    found = []
    for file in remains:
        with closing(Store(file)) as store:
            assert store._db.execute("PRAGMA integrity_check").fetchone()[0] == "ok"
            found.append(exchange.to_json(store.load("last")))
    assert len(found) > 4
    assert found == [before] * (len(found) - 1) + [exchange.to_json(conversation)]
