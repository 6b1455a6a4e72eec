"""`generate --save`, `generate -c` and `history export --all`."""

import json
from contextlib import closing

import pytest

from glasschat.engine.steps import Message
from glasschat.tui.commands import replies
from glasschat.tui.conversations.database import store_path
from glasschat.tui.conversations.store import Store
from glasschat.tui.conversations.tree import Conversation
from tests.support.conversations import exchange_of

SHORT = ("--max-tokens", 5, "--seed", 1, "--ban", "<|im_end|>", "--json")


def last():
    with closing(Store(store_path())) as store:
        return store.load("last").duplicate()


def ids(lines):
    return [line["id"] for line in lines if line["type"] == "token"]


def test_a_saved_chat_goes_on_with_its_model_settings_and_ids(cli, folder, model, tmp_path):
    (notes := tmp_path / "notes.txt").write_text("the cat")
    arguments = ("generate", "-m", folder, "-f", notes, "--system", "Be brief.", *SHORT)
    first = cli(*arguments, "--save").lines
    assert first[:-1] == cli(*arguments).lines[:-1]
    second = cli("generate", "-c", "and then", "--max-tokens", 3, "--json").lines
    assert second[-1]["conversation"] == first[-1]["conversation"]
    reply = Message("assistant", first[-1]["text"], tuple(ids(first)), finished=True)
    messages = [Message("system", "Be brief."), Message("user", "the cat"), reply]
    expected = model.generate(
        [*messages, Message("user", "and then")], seed=1, max_tokens=3, ban="<|im_end|>"
    )
    assert second[0]["prompt_ids"] == expected.prompt_ids
    assert ids(second) == [step.id for step in expected] == [step.id for step in last().leaf.steps]
    assert (last().label, last().path()[0].attached[0].name) == ("and then", "notes.txt")
    assert "is a chat" in cli("generate", "-c", "--raw", "x").err
    assert "only one" in cli("generate", "-c", "--messages", notes).err
    assert "nothing to answer" in cli("generate", "-c").err


def test_a_raw_text_grows_and_keeps_an_interrupted_reply(cli, folder, monkeypatch):
    assert "No stored conversation" in cli("generate", "-c", "x").err
    text = "the" + cli("generate", "-m", folder, "--raw", "--save", "the", *SHORT).lines[-1]["text"]
    text += cli("generate", "-c", "--json").lines[-1]["text"]
    assert last().document == text
    written = []

    def interrupt(piece):
        written.append(piece)
        if len(written) == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(replies, "write", interrupt)
    assert cli("generate", "-c", " cat").status == 130
    assert last().document == f"{text} cat{''.join(written[:3])}"
    assert (len(last().leaf.steps), last().leaf.reason) == (3, None)


def test_exporting_all_reads_back(cli, tmp_path):
    chat = exchange_of(system="S", title="T")
    raw = exchange_of("Once", "upon", raw=True, document="Once upon a time")
    with closing(Store(store_path())) as store:
        for conversation in (chat, Conversation(draft="d"), raw):
            store.save(conversation)
    lines = cli("history", "export", "--all").lines
    assert [[m["content"] for m in line["messages"]] for line in lines] == [
        ["S", "hello", " good day"],
        ["Once", " upon", " a time"],
    ]
    cli("history", "export", "--all", "-o", file := tmp_path / "all.jsonl")
    assert list(map(json.loads, file.read_text().splitlines())) == lines
    store_path().unlink()
    cli("history", "import", file)
    again = cli("history", "export", "--all").lines
    assert [line | {"id": ""} for line in again] == [line | {"id": ""} for line in lines]


@pytest.mark.parametrize("arguments", [(), ("--all", "last"), ("--all", "--format", "html")])
def test_export_refuses_what_makes_no_sense(cli, arguments):
    assert cli("history", "export", *arguments).status == 2


def test_a_schema_may_be_given_inline(cli, folder):
    schema = json.dumps({"const": "a//b", "description": "long " * 99})
    assert json.loads(cli("generate", "-m", folder, "the", "--json-schema", schema).out) == "a//b"
