"""Each family's thought markers: in a reply's text, and in the ids of the next turn."""

from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import AutoTokenizer

from benchmarks.gguf_writer import convert, write_file
from glasschat.engine import Message, load
from tests.support import thinkers
from tests.support.thinkers import ANALYSIS, ANSWER, FINAL, NEXT, THINKERS, THOUGHT

ASK = Message("user", "Add.")
AGAIN = Message("user", "Again.")
every_family = pytest.mark.parametrize("family", THINKERS)


@pytest.fixture(scope="module")
def place(folder, tmp_path_factory):
    return cache(
        lambda family: thinkers.write(folder, tmp_path_factory.mktemp("t") / "m", THINKERS[family])
    )


@pytest.fixture(scope="module")
def open_model(place):
    return cache(lambda family: load(place(family), backend="torch"))


@pytest.fixture(scope="module")
def expected_ids(place):
    reference = cache(lambda family: AutoTokenizer.from_pretrained(place(family)))

    def ids(family, messages, **options):
        turns = [m.as_dict() if isinstance(m, Message) else m for m in messages]
        options = {"add_generation_prompt": True} | options
        return reference(family).apply_chat_template(turns, return_dict=False, **options)

    return ids


def written(model, reply, messages=(ASK,), **changes):
    """The generation, after the model has been made to write `reply`."""
    generation = model.generate(messages, **{"think": True} | changes)
    for token in model.tokenizer.encode(reply, controls=True):
        if generation.reason is None:
            list(generation.force([token]))
    return generation


def as_message(generation):
    ids = tuple(token.id for token in generation.tokens)
    return Message("assistant", generation.text, ids, finished=True)


def pieces(generation):
    return b"".join(token.piece for token in generation.tokens).decode()


@every_family
def test_the_text_has_the_usual_tags_and_the_tokens_are_the_models_own(open_model, family):
    thinker = THINKERS[family]
    generation = written(open_model(family), thinker.reply + thinker.end)
    assert generation.text == thinker.text
    assert generation.reason == "eos"
    assert pieces(generation) == thinker.reply + thinker.end


@every_family
@settings(max_examples=6)
@given(st.data())
def test_a_reply_goes_on_from_any_token(open_model, family, data):
    thinker = THINKERS[family]
    model = open_model(family)
    tokens = written(model, thinker.reply + thinker.end).tokens
    cut = data.draw(st.integers(0, len(tokens) - 1))
    generation = model.generate([ASK], think=True, prefix=tokens[:cut])
    list(generation.force([token.id for token in tokens[cut:]]))
    assert generation.tokens == tokens


@pytest.mark.parametrize(
    ("reply", "text"),
    [
        (f"{FINAL}Hi", "Hi"),
        (f"{ANALYSIS}A{NEXT}{ANALYSIS}B{NEXT}{FINAL}C", "<think>A\n\nB</think>C"),
        (f"<|channel|>commentary<|message|>So{NEXT}{FINAL}Hi", "So\n\nHi"),
        ("<|channel|>final <|constrain|>json<|message|>{}", "{}"),
        (
            f"{ANALYSIS}A{NEXT}<|channel|>commentary to=f.add <|constrain|>json<|message|>{{}}",
            "<think>A</think>f.add {}",
        ),
        (
            f"{ANALYSIS}A{NEXT} to=f.add<|channel|>commentary json<|message|>{{}}",
            "<think>A</think>f.add\n\n{}",
        ),
        (f"{ANALYSIS}A{NEXT}<|channel|>", "<think>A"),
    ],
)
def test_no_channel_shows_in_the_text(open_model, reply, text):
    generation = written(open_model("gpt-oss"), reply + "<|call|>")
    assert (generation.text, generation.reason) == (text, "eos")


@pytest.mark.parametrize(
    ("family", "reply", "text"),
    [
        ("granite-3.2", "Here is a cat. Here is my response: no", None),
        ("granite-3.2", "So. Here is my thought process: none", None),
        ("granite-3.2", "Here is my", None),
        ("granite-3.3", "<response>ok</response>", None),
        (
            "granite-3.3",
            "<think>A</think><response>Use </response>.</response>\n",
            "<think>A</think>Use </response>.",
        ),
        ("qwen3.5", "A</think>Write </think> so.", "<think>\nA</think>Write </think> so."),
    ],
)
def test_words_are_markers_only_in_their_place(open_model, family, reply, text):
    assert written(open_model(family), reply + "<|im_end|>").text == (text or reply)


@pytest.mark.parametrize("family", ["gpt-oss", "gemma4", "ministral"])
def test_typed_markers_stay_text(open_model, family):
    model = open_model(family)
    typed = THINKERS[family].reply
    controls = model.tokenizer.control_ids

    def control_tokens(text):
        chat = [Message("user", text), Message("assistant", text), AGAIN]
        return [token for token in model.generate(chat).prompt_ids if token in controls]

    assert control_tokens(typed) == control_tokens("plain")
    generation = model.generate([ASK])
    generation.advance(typed)
    assert generation.text == typed
    assert not controls & {token.id for token in generation.tokens}


def test_a_stop_string_is_found_in_the_text_and_not_in_the_markers(open_model):
    reply = THINKERS["gpt-oss"].reply
    assert written(open_model("gpt-oss"), reply, stop=["final", "four"]).text.endswith(">It is ")
    assert written(open_model("gpt-oss"), reply, stop=["</think>"]).text == f"<think>{THOUGHT}"


def test_raw_text_keeps_its_markers(open_model):
    reply = THINKERS["gpt-oss"].reply
    assert written(open_model("gpt-oss"), reply, messages="Add.").text == reply


@every_family
@pytest.mark.parametrize("think", [True, False])
def test_the_next_turn_has_transformers_ids(open_model, expected_ids, family, think):
    thinker = THINKERS[family]
    model = open_model(family)
    reply = as_message(written(model, thinker.reply + thinker.end))
    chat = [ASK, {"role": "assistant", **thinker.earlier}, AGAIN]
    expected = expected_ids(family, chat, **(thinker.on if think else thinker.off))
    assert model.generate([ASK, reply, AGAIN], think=think).prompt_ids == expected


@pytest.mark.parametrize("family", ["gpt-oss", "gemma4", "ministral", "granite-3.2", "olmo3"])
def test_another_models_thought_is_given_in_this_ones_way(open_model, expected_ids, family):
    reply = Message("assistant", f"<think>{THOUGHT}</think>{ANSWER}")
    chat = [ASK, {"role": "assistant", **THINKERS[family].earlier}, AGAIN]
    assert open_model(family).generate([ASK, reply, AGAIN]).prompt_ids == expected_ids(family, chat)


@pytest.mark.parametrize("family", ["gpt-oss", "gemma4", "ministral", "granite-3.3"])
def test_messages_in_the_templates_own_shape_get_transformers_ids(open_model, expected_ids, family):
    chat = [ASK.as_dict(), {"role": "assistant", **THINKERS[family].earlier}, AGAIN.as_dict()]
    assert open_model(family).generate(chat).prompt_ids == expected_ids(family, chat)


def test_a_scored_chat_gives_the_template_its_last_thought(open_model, expected_ids):
    thinker = THINKERS["gpt-oss"]
    chat = [ASK, {"role": "assistant", **thinker.earlier}]
    steps = open_model("gpt-oss").score([ASK, Message("assistant", thinker.text)])
    assert [s.id for s in steps] == expected_ids("gpt-oss", chat, add_generation_prompt=False)[1:]


@pytest.mark.parametrize(
    ("family", "reply"),
    [
        ("gpt-oss", f"{FINAL}the"),
        ("ministral", "[THINK]the[/THINK]the"),
        ("granite-3.2", "Here is my thought process: the\n\nHere is my response: the"),
        ("granite-3.3", "<think>the</think>\n<response>the</response>"),
        ("olmo3", "the</think>the"),
    ],
)
def test_a_reply_that_the_template_keeps_whole_keeps_its_ids(open_model, family, reply):
    model = open_model(family)
    generation = model.generate([ASK], think=True)
    # Letter by letter, which is not how its text would be tokenized.
    for part in reply.replace("the", "\0t\0h\0e").split("\0"):
        list(generation.force(model.tokenizer.encode(part, controls=True)))
    cached = generation.prompt_ids + [token.id for token in generation.tokens]
    generation.advance(model.tokenizer.controls[THINKERS[family].end])
    ids = model.generate([ASK, as_message(generation), AGAIN], think=True).prompt_ids
    assert ids[: len(cached)] == cached


@every_family
def test_a_begun_thought_is_continued_and_then_closed(open_model, family):
    thinker = THINKERS[family]
    model = open_model(family)
    begun, rest = thinker.text.split(" and")
    own_begun, own_rest = thinker.reply.split(" and")
    generation = written(model, own_rest + thinker.end, [ASK, Message("assistant", begun)])
    fresh = model.generate([ASK], think=True).prompt_ids
    decode = model.tokenizer.decode
    assert decode(generation.prompt_ids) == decode(fresh) + own_begun
    assert generation.text == rest


def test_a_begun_thought_takes_the_place_of_an_empty_one(open_model):
    model = open_model("gemma4")
    ids = model.generate([ASK, Message("assistant", "<think>So")], think=False).prompt_ids
    assert model.tokenizer.decode(ids).endswith("assistant\n<|channel>thought\nSo")


@every_family
def test_an_edited_reply_is_written_with_the_models_markers(open_model, family):
    thinker = THINKERS[family]
    generation = open_model(family).generate([ASK], think=True)
    begun, rest = thinker.text.split(" and")
    generation.advance(begun)
    generation.advance(" and" + rest)
    assert generation.text == thinker.text
    assert pieces(generation) == thinker.reply.replace("> <", "><").removesuffix("</response>")


@pytest.mark.parametrize(
    ("family", "opening"),
    [("gpt-oss", "assistant" + FINAL), ("qwen3.5", "<think>\n\n</think>\n\n")],
)
def test_a_constrained_reply_is_all_answer(open_model, family, opening):
    model = open_model(family)
    generation = model.generate([ASK], regex="yes|no", seed=0)
    assert "".join(step.text for step in generation) in ("yes", "no")
    assert model.tokenizer.decode(generation.prompt_ids).endswith(opening)


@pytest.mark.parametrize("family", ["gpt-oss", "gemma4"])
def test_a_gguf_file_has_the_same_markers_and_ends(place, tmp_path, family):
    thinker = THINKERS[family]
    fields, tensors = convert(place(family))
    fields["tokenizer.chat_template"] = thinker.template
    model = load(write_file(tmp_path / "m.gguf", fields, tensors), backend="torch")
    generation = written(model, thinker.reply + thinker.end)
    assert (generation.text, generation.reason) == (thinker.text, "eos")
