"""Stored conversations, and their exports."""

import io
import json
import shutil
import sqlite3
from contextlib import closing
from html.parser import HTMLParser
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from glasschat.tui.conversations import exchange, schema
from glasschat.tui.conversations.database import StoreError, store_path
from glasschat.tui.conversations.importing import import_stream
from glasschat.tui.conversations.store import Store
from glasschat.tui.conversations.tree import Conversation, Node
from tests.platforms.marks import PRIVATE_MODE, posix_only
from tests.support import unprivileged
from tests.support.app import WORDY, running

SAMPLES = Path(__file__).with_name("samples")
NASTY = '<script>alert(1)</script> "><img src=x> ![x](http://a/b) \x1b[2J\n```'


@pytest.fixture(scope="module")
def steps(model):
    return list(model.generate("the", seed=1, max_tokens=100, ban="<|im_end|>", top=3))


@pytest.fixture
def store():
    with closing(Store(store_path())) as opened:
        yield opened


def imported(text):
    (conversation,) = import_stream(io.BytesIO(text.encode()), "export.json")
    return conversation


def chat(model, steps, text="hello"):
    conversation = Conversation(system="Be brief.")
    reply = Node("assistant", model="tiny", vocabulary="v", sampling=model.info.sampling.seeded())
    reply.extend(steps)
    conversation.add(conversation.add(conversation.root, Node("user", text)), reply)
    return conversation


@given(
    moves=st.lists(
        st.tuples(st.sampled_from(["grow", "fork", "save", "flip", "ask"]), st.integers(0, 99)),
        max_size=15,
    )
)
def test_whatever_is_done_between_saves_comes_back_whole(model, steps, moves):
    store, conversation = Store(None), chat(model, steps[:40])
    reply = conversation.leaf
    for move, number in moves:
        if move == "grow":
            reply.extend(steps[number : number + 40])
            conversation.touch(reply)
        elif move == "fork":
            conversation.prune(reply := conversation.fork(reply, min(number, len(reply.ids))))
        elif move == "flip":
            conversation.select(reply := reply.siblings[number % len(reply.siblings)])
        elif move == "ask":
            conversation.add(reply, Node("user", str(number)))
        else:
            store.save(conversation)
    store.save(conversation)
    exported = exchange.to_json(conversation)
    assert exchange.to_json(store.load(conversation.id)) == exported
    assert exchange.to_json(imported(exported)) == exported


@pytest.mark.parametrize("version", range(1, len(schema.MIGRATIONS) + 1))
def test_every_released_store_and_export_still_opens_whole(home, version):
    export = (SAMPLES / f"store-{version}.json").read_text()
    with closing(Store(Path(shutil.copy(SAMPLES / f"store-{version}.db", home)))) as store:
        stored = exchange.to_json(store.load("last"))
        assert store.summaries("chair")
    assert json.loads(stored) == json.loads(export)
    assert json.loads(exchange.to_json(imported(export))) == json.loads(export)
    assert any(node.steps and node.steps[0].top for node in imported(export).walk())


def test_an_export_with_edits_still_opens_whole(store):
    export = (SAMPLES / "export-4.json").read_text()
    conversation = imported(export)
    store.save(conversation)
    assert store.load(conversation.id).leaf.edits.off == ("9.6",)
    assert json.loads(exchange.to_json(conversation)) == json.loads(export)


@pytest.mark.parametrize("version", range(1, len(schema.MIGRATIONS) + 1))
@pytest.mark.parametrize("closed", ["file", "folder", "both"])
@posix_only
def test_a_read_only_store_is_read_and_left_as_it_is(home, version, closed):
    sample = SAMPLES / f"store-{version}.db"
    path = Path(shutil.copy(sample, store_path()))
    path.chmod(0o600 if closed == "folder" else 0o400)
    home.chmod(0o700 if closed == "file" else 0o500)
    found = unprivileged.glasschat("history", "search", "chair")
    deleting = unprivileged.glasschat("history", "delete", "last")
    home.chmod(0o700)
    assert (found.returncode, "chair" in found.stdout) == (0, True)
    assert (deleting.returncode, "permissions" in deleting.stderr) == (1, True)
    assert [file.read_bytes() for file in home.glob("conversations*")] == [sample.read_bytes()]


async def test_what_is_larger_than_any_input_limit_still_comes_back(folder, store, cli):
    conversation = Conversation(draft="d" * (5 << 20), system="s" * (5 << 20))
    conversation.add(conversation.root, Node("user", "m" * (5 << 20)))
    store.save(conversation)
    export = cli("history", "export", "last", "--format", "json").out
    assert exchange.to_json(imported(export)) == export
    async with running(folder) as app:
        await app.press("ctrl+o", "ctrl+d")
        assert not store.summaries()
        await app.press("ctrl+z")
        assert exchange.to_json(store.load("last")) == export


def test_migrations_run_in_order_and_all_or_nothing(store, model, steps, monkeypatch):
    store.save(chat(model, steps))
    monkeypatch.setattr(
        schema, "MIGRATIONS", [*schema.MIGRATIONS, ["CREATE TABLE a (x)"], ["nonsense"]]
    )
    with pytest.raises(StoreError):
        Store(store_path())
    schema.MIGRATIONS[-1] = ["INSERT INTO a VALUES (1)"]
    assert Store(store_path()).load("last").leaf.steps == steps


@pytest.mark.parametrize("fault", ["newer", "damaged", "not a glasschat store"])
async def test_a_store_that_we_cannot_use_is_left_untouched(folder, cli, fault):
    if fault == "damaged":
        store_path().write_bytes(b"junk" * 2000)
    else:
        if fault == "newer":
            Store(store_path()).close()
        with closing(sqlite3.connect(store_path())) as db:
            db.executescript("CREATE TABLE other (x); PRAGMA user_version = 99")
    before = store_path().read_bytes()
    assert fault in cli("history", "list").err
    async with running(folder, **WORDY) as app:
        await app.sees(fault)
        await app.send("still works")
        assert app.leaf.text
    assert store_path().read_bytes() == before


@pytest.mark.parametrize(
    ("fault", "cure"),
    [("max_page_count = 1", "max_page_count = 99999"), ("query_only = ON", "query_only = OFF")],
)
async def test_a_full_or_read_only_disk_loses_nothing_once_it_is_mended(folder, fault, cure):
    async with running(folder, **WORDY | {"max_tokens": 200}) as app:
        storage = app.session.storage
        await storage.call(lambda store: store._db.execute(f"PRAGMA {fault}"))
        await app.send("hello")
        await app.sees("not saved")
        assert "kept in memory" in app.state.notifier.notice.text  # it wraps by the path's length
        await storage.call(lambda store: store._db.execute(f"PRAGMA {cure}"))
        await storage.flush()
        await app.until(lambda: "not saved" not in app.text)
        assert Store(store_path()).load("last").leaf.steps == app.leaf.steps


async def test_two_instances_continuing_one_reply_both_keep_theirs(folder, store):
    async with running(folder, **WORDY) as first:
        await first.send("hello")
        await first.session.storage.flush()
        async with running(folder, launch={"resume": True}, temperature=5, **WORDY) as second:
            await second.press("ctrl+g")
            theirs = second.leaf.steps
        await first.press("ctrl+g")
        ours = first.leaf.steps
    assert [node.steps for node in store.load("last").leaf.siblings] == [ours, theirs]


def test_search_finds_words_and_deleting_leaves_none_behind(store, model, steps, cli, home):
    secret = chat(model, steps, "My Café password is xyzzyplugh")
    for conversation in (secret, chat(model, steps)):
        store.save(conversation)
    for query in ("cafe PASS", 'xyzzy" (password*', "password my"):
        assert [line["id"] for line in cli("history", "search", query, "--json").lines] == [
            secret.id
        ]
    assert cli("history", "search", "'; DROP TABLE messages --", "--json").lines == []
    files = list(home.glob("conversations.db*"))
    assert {file.stat().st_mode & 0o777 for file in files} == {PRIVATE_MODE}
    assert cli("history", "delete", secret.id[:6]).status == 0
    assert len(store.summaries()) == 1
    assert not any(b"zzyplugh" in file.read_bytes() for file in files)


def test_plain_messages_import_and_exports_round_trip(cli, tmp_path):
    messages = [{"role": role, "content": role * 2} for role in ("system", "user", "assistant")]
    name = cli("history", "import", "-", stdin=json.dumps(messages).encode()).out.strip()
    cli("history", "export", name, "-o", file := tmp_path / "chat.JSON")
    assert (
        cli("history", "show", cli("history", "import", file).out.strip(), "--json").lines
        == messages
    )
    assert len(cli("history", "list", "--json").lines) == 2
    file.write_text(file.read_text().replace('"parent": 0', '"parent": 7'))
    assert "is damaged" in cli("history", "import", file).err


@pytest.mark.parametrize("kind", ["markdown", "html"])
def test_html_and_escapes_stay_text_in_exports(model, steps, kind):
    nasty_step = steps[0]._replace(
        text=NASTY, chosen=steps[0].chosen._replace(piece=NASTY.encode())
    )
    conversation = chat(model, [nasty_step, *steps], "```\nan open fence")
    conversation.title = conversation.leaf.model = NASTY
    exported = exchange.EXPORTERS[kind](conversation)
    tags, text, parser = set(), [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), text.append
    parser.feed(MarkdownIt().render(exported) if kind == "markdown" else exported)
    assert not tags & {"script", "img", "a", "link"}
    assert "".join(text).count("<script>alert(1)</script>") >= 2
    assert "\x1b" not in exported
