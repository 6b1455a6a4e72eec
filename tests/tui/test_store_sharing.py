"""The store under streaming, raw texts, attachments and several instances."""

import json
import re
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from glasschat.tui.conversations import exchange
from glasschat.tui.conversations.attachments import Attachment, Draft
from glasschat.tui.conversations.database import store_path
from glasschat.tui.conversations.prompts import without_repeats
from glasschat.tui.conversations.store import Store
from glasschat.tui.conversations.tree import Conversation, Node
from tests.support.conversations import exchange_of, grow


@pytest.fixture
def store():
    with closing(Store(store_path())) as opened:
        yield opened


def message(typed, name="notes.txt"):
    draft = Draft(typed, (Attachment(name, "attached words", 2),))
    return Node("user", draft.message, attached=draft.parts)


def test_a_label_and_recalled_prompts_are_what_was_typed(store):
    conversation = Conversation()
    conversation.add(conversation.root, message(""))
    assert conversation.label == "notes.txt"
    for typed in ("one", "one", "two", "one"):
        conversation.add(conversation.leaf, message(typed))
    store.save(conversation)
    assert store.summaries()[0].label == "one"
    assert without_repeats(store.sent_prompts()) == ["one", "two", "one"]
    assert without_repeats(store.sent_prompts(2)) == ["two", "one"]


def test_a_deleted_conversation_stays_deleted_but_an_emptied_one_comes_back(store):
    ours = Conversation(draft="a")
    store.save(ours)
    theirs = store.load(ours.id)
    ours.draft = ""
    store.save(ours)
    assert store.summaries() == []
    theirs.draft = "ab"
    assert store.save(theirs)
    assert store.load("last").draft == "ab"
    store.delete(ours.id)
    ours.draft = theirs.draft = "again"
    assert (store.save(ours), store.save(theirs), store.summaries()) == (False, False, [])


@given(field=st.sampled_from(["draft", "document"]), turns=st.lists(st.integers(0, 5), max_size=20))
def test_every_instances_latest_text_is_kept_without_flooding_the_tree(field, turns):
    store = Store(None)
    store.save(exchange_of(**{field: "start"}))
    instances = [store.load("last") for _ in range(3)]
    for number, turn in enumerate(turns):
        instance = instances[turn % 3]
        if turn < 3:
            setattr(instance, field, f"text {number}")
        else:
            instance.system = f"only this changed {number}"
        store.save(instance)
    stored = store.load("last")
    typed = {getattr(instance, field) for instance in instances} - {"start"}
    kept = [getattr(stored, field), *(node.text for node in stored.root.children[1:])]
    assert sorted(kept) == sorted(typed or {"start"})
    assert stored.path()[0].text == "hello"


def test_text_typed_by_hand_is_found_shown_exported_and_wiped(store, cli, home):
    conversation = exchange_of("Once", "upon a time", raw=True)
    conversation.root.children[0].rest = " plughrest"
    conversation.document = conversation.branch_text()
    store.save(conversation)
    assert store.load("last").document == "Once upon a time plughrest"
    assert store.summaries("plughrest")[0].hit == conversation.path()[0].id
    conversation.document = text = "Xyzzyhand: once upon a time there was"
    store.save(conversation)
    (found,) = store.summaries("xyzzyhand there")
    assert (found.hit, found.excerpt) == ("", text)
    assert "".join(m["content"] for m in cli("history", "show", "last", "--json").lines) == text
    assert "there was" in cli("history", "show", "last").out
    assert text in cli("history", "export", "last").out
    page = cli("history", "export", "last", "--format", "html").out
    assert "Xyzzyhand: once" in page
    assert re.findall(r'data-odds="[^"]*">([^<]*)<', page) == [" upon", " a", " time"]
    store.delete(conversation.id)
    for file in home.glob("conversations.db*"):
        assert not re.search(b"zzyhand|lughrest", file.read_bytes())


def test_a_streaming_save_writes_only_what_is_new_and_a_crash_keeps_it(store, home):
    conversation = exchange_of("words " * 50_000, "word " * 5000, raw=True)
    conversation.document = conversation.branch_text()
    store.save(conversation)
    log = home / "conversations.db-wal"
    store._db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    grow(conversation, "lighthouse")
    conversation.document = conversation.branch_text()
    store.save(conversation)
    assert log.stat().st_size < 40_000
    with closing(Store(store_path())) as after_crash:
        assert exchange.to_json(after_crash.load("last")) == exchange.to_json(conversation)
        assert after_crash.summaries("lighthouse")[0].hit == conversation.leaf.id
    grow(conversation, "keeper")
    store.save(conversation)
    assert exchange.to_json(store.load("last")) == exchange.to_json(conversation)


@pytest.mark.parametrize(
    ("top", "first"),
    [
        ({"draft_attached": [{"name": "a", "characters": 9}]}, {}),
        ({"setup": {"options": {"model": [[]]}}}, {}),
        ({"setup": []}, {}),
        ({}, {"attached": [{"name": "a", "characters": 2}]}),
        ({}, {"attached": [{"name": 3, "characters": 5}]}),
        ({}, {"rest": 3}),
    ],
)
def test_an_export_with_a_bad_field_is_refused(cli, top, first):
    export = json.loads(exchange.to_json(exchange_of())) | top
    export["messages"][0] |= first
    assert "is damaged" in cli("history", "import", "-", stdin=json.dumps(export).encode()).err
