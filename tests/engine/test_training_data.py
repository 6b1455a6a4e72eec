"""What `train` reads, and which of its tokens are learned."""

import json
from itertools import groupby
from pathlib import Path

import pytest

from glasschat.engine import UsageError
from glasschat.engine.text.tokenizer import Tokenizer
from glasschat.engine.training import examples
from glasschat.engine.training.data import Source, read_corpus, read_records
from glasschat.engine.training.dataset import Dataset
from glasschat.engine.training.examples import ExampleMaker
from glasschat.weights.checkpoint import open_checkpoint
from glasschat.weights.common.progress import ignore_progress
from tests.support import tiny

EXPORT = (Path(__file__).parents[1] / "tui" / "samples" / "export-4.json").read_text()


def turns(*texts):
    return [{"role": ("user", "assistant")[n % 2], "content": t} for n, t in enumerate(texts)]


def lines(*values):
    return "".join(json.dumps(value) + "\n" for value in values)


CHAT = {"messages": turns("the cat", "sat")}


@pytest.fixture
def dataset(folder, tmp_path):
    def make(text, context=None, template=tiny.TEMPLATE, name="data"):
        (file := tmp_path / "template").write_text(template)
        checkpoint = open_checkpoint(folder, chat_template=file)
        maker = ExampleMaker(checkpoint, Tokenizer(checkpoint.text), context)
        return Dataset(read_records([Source(name, text)]), maker, 0, ignore_progress)

    return make


@pytest.fixture
def marked(model):
    def mark(example):
        """Its text, with what is learned in brackets."""
        runs = groupby(zip(example.ids, example.learned, strict=True), lambda pair: pair[1])
        texts = [(model.tokenizer.decode([int(i) for i, _ in run]), on) for on, run in runs]
        spelled = "".join(f"[{text}]" if learned else text for text, learned in texts)
        return spelled.replace("<|im_start|>", "").replace("<|im_end|>", "$")

    return mark


def test_only_replies_and_their_ends_are_learned(dataset, marked):
    chat = {"system": "help", "messages": turns("the cat", "sat <|im_end|>", "a dog", "ran", "on")}
    (example,) = dataset(lines(chat)).training
    assert marked(example) == (
        "system\nhelp$\nuser\nthe cat$\nassistant\n[sat $$]\nuser\na dog$\nassistant\n[ran$]"
    )
    assert list(example.ids[example.learned]).count(2) == 2  # the one that was typed is text


def test_a_reply_follows_what_the_model_would_have_read(dataset, marked):
    drops_earlier_thoughts = tiny.TEMPLATE.replace(
        "m.content", "m.content if loop.last else m.content.split('</think>')[-1]"
    )
    chat = {"messages": turns("a", "<think>hm</think>b", "c", "<think>oh</think>d")}
    assert list(map(marked, dataset(lines(chat), template=drops_earlier_thoughts).training)) == [
        "user\na$\nassistant\n[<think>hm</think>b$]",
        "user\na$\nassistant\nb$\nuser\nc$\nassistant\n[<think>oh</think>d$]",
    ]


def test_no_user_token_is_learned_where_the_prompt_is_written_otherwise(dataset, marked):
    template = "{% if add_generation_prompt %}now {% endif %}" + tiny.TEMPLATE
    (example,) = dataset(lines(CHAT), template=template).training
    assert marked(example) == "user\nthe cat$\nassistant\n[sat$]"


def test_an_export_teaches_its_words_and_no_end_after_a_reply_that_was_cut_off(dataset, marked):
    finished = EXPORT.replace('"reason": "length"', '"reason": "eos"')
    unanswered = json.loads(EXPORT)
    del unanswered["messages"][1:]
    read = dataset(EXPORT + finished + lines(unanswered), name="all.txt")
    assert [marked(example).rpartition("\n")[2] for example in read.training] == [
        "[I'm sorry]",
        "[I'm sorry$]",
    ]
    assert "no reply or text: line 3 of all.txt" in read.notices[0]


@pytest.mark.parametrize(
    "text",
    [
        json.dumps([CHAT], indent=2),
        json.dumps(CHAT["messages"]),
        lines(*CHAT["messages"]),
        "\n\n" + lines(CHAT) + "\n",
        lines({"id": 1} | CHAT),
        lines({"conversations": [{"from": "human", "value": "the cat"}, CHAT["messages"][1]]}),
    ],
)
def test_each_form_of_a_chat_is_that_chat_and_never_a_corpus(text, dataset, marked):
    assert list(map(marked, dataset(text).training)) == ["user\nthe cat$\nassistant\n[sat$]"]
    with pytest.raises(UsageError, match=r"holds chats as JSON.*--base"):
        read_corpus([Source("data", text)])


def test_a_damaged_export_is_not_taken_for_text(cli, folder, tmp_path):
    for text in (EXPORT[:-50], "My chats\n" + EXPORT):
        arguments = "train", "-", "-o", tmp_path / "no"
        assert "holds chats as JSON" in cli(*arguments, stdin=text.encode()).err
        assert "not valid JSON" in cli(*arguments, "--base", folder, stdin=text.encode()).err


def test_other_texts_with_brackets_are_text():
    manual = f"# Chats\n\nA chat is written\nlike this:\n\n{lines(CHAT)}"
    for text in (manual, "[Scene 1]\nEnter a cat.", '{"name": "cat"}\n', "[1, 2]", "[]", "1 cat"):
        assert read_corpus([Source("data", text)]) == text
    assert read_records([Source("play.txt", "[Scene 1]")])[0].content == "[Scene 1]"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"prompt": "a", "answer": "b"}', "line 3 of data, which has the keys 'prompt', 'answer'"),
        ('{"text": 7}', "no chat or text in line 3 of data"),
        ('"words"', "line 3 of data, which is 'words'"),
        ('{"messages": [{"role": "user", "content": "a"}', "begins on line 3"),
        ('{"messages": [{"content": "a"}]}', "Message 1 of line 3 of data needs a role"),
        (json.dumps({"messages": turns("a")}), "line 3 of data has no message of the assistant"),
        (
            '{"messages": [{"role": "assistant", "content": "a", "weight": 0}]}',
            "line 3 of data has",
        ),
    ],
)
def test_a_wrong_shape_is_named_by_its_line(line, message):
    with pytest.raises(UsageError, match=message):
        read_records([Source("data", f"{lines(CHAT)}\n{line}\n{lines(CHAT)}")])


def test_a_reply_past_the_context_is_left_out_whole_and_told(dataset, marked):
    long = {"messages": turns("a", "b", "c", "the cat sat " * 30, "d", "e")}
    read = dataset(lines(CHAT, long), context=40)
    assert marked(read.training[1]) == "user\na$\nassistant\n[b$]"
    assert "2 replies that end past 40 tokens, in line 2 of data" in read.notices[0]
    with pytest.raises(UsageError, match=r"nothing to learn from.*Raise --context"):
        dataset(lines(CHAT), context=8)


def test_every_token_of_a_text_is_learned_once(dataset, model, monkeypatch):
    monkeypatch.setattr(examples, "CHUNK_CHARACTERS", 100)
    text = tiny.PROSE[:400]
    pieces = dataset(text, context=50).training
    assert 3 < len(pieces) < 9
    assert max(len(piece.ids) for piece in pieces) == 50
    learned = [int(token) for piece in pieces for token in piece.ids[piece.learned]]
    assert learned == [*model.document(text)[1:], 2]


def test_nothing_that_is_held_out_is_trained_on(dataset, marked):
    chats = [{"messages": turns(f"cat {n}", "sat")} for n in range(30)]
    longer = [{"messages": chat["messages"] + turns("and", "then")} for chat in chats]
    read = dataset(lines(*chats, *longer, *chats))
    assert (len(read.held_out), len(read.training)) == (3, 81)
    for held in read.held_out:
        assert not any(marked(held) in marked(example) for example in read.training)
    epoch = [example for step in range(27) for example in read.batch(step, 3)]
    assert sorted(map(id, epoch)) == sorted(map(id, read.training))
    assert list(map(id, read.batch(27, 3))) != list(map(id, epoch[:3]))


def test_most_of_the_data_is_never_held_out_for_its_common_opening(dataset):
    greeted = [{"messages": turns("hi", "hello", f"cat {n}", "sat")} for n in range(20)]
    others = [{"messages": turns(f"dog {n}", "ran")} for n in range(9)]
    for place in range(10):
        read = dataset(lines(*others[:place], *greeted, *others[place:]))
        assert len(read.training) == 28
