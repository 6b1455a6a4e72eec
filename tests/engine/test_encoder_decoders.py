"""T5 and Flan-T5, against transformers."""

import random
import re
from functools import cache

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st

from glasschat.engine import Inspector, Message, UsageError, attention_map, compare, load
from glasschat.engine.encoders.positions import bias_by_offset
from tests.support import encoders

BACKENDS = ("cpu", "torch")
REAL = ("google/flan-t5-small", "google-t5/t5-small")
ASK = Message("user", "the cat sat on the mat")
ENDLESS = {"ban": ["#1"], "temperature": 1, "seed": 3}
reference = cache(encoders.reference)


@pytest.fixture(scope="module")
def t5(with_encoder):
    return load(with_encoder("t5"))


def words(count, seed=0):
    return " ".join(random.Random(seed).choices(encoders.WORDS, k=count))


def check_against_transformers(name, model, text, tolerance, **sampling):
    generation = model.generate([Message("user", text)], **sampling)
    steps = list(generation)
    source = transformers.AutoTokenizer.from_pretrained(name)(text).input_ids
    assert generation.prompt_ids == [*source, 0]
    read = [0, *(step.id for step in steps[:-1])]
    logits, attention = encoders.outputs(reference(name), source, read)
    for step, expected in zip(steps, logits.log_softmax(-1), strict=True):
        for candidate in (step.chosen, *step.top):
            assert candidate.logprob == pytest.approx(expected[candidate.id].item(), abs=tolerance)
    for kind, expected in attention.items():
        mean = attention_map(model, source + read, kind)
        assert (mean.ids, mean.key_ids) == {
            "encoder": (source, source),
            "decoder": (read, read),
            "cross": (read, source),
        }[kind]
        assert np.allclose(mean.weights, expected.mean((0, 1)), atol=tolerance)
        one = attention_map(model, source + read, kind, "1.2").weights
        assert np.allclose(one, expected[1, 2], atol=tolerance)
    return generation


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("variant", ["t5", "flan"])
def test_a_long_source_and_reply_match_transformers(with_encoder, variant, backend):
    folder = with_encoder(variant)
    model = load(folder, backend=backend)
    check_against_transformers(folder, model, words(300), 1e-3, max_tokens=140, **ENDLESS)


@pytest.mark.parametrize("name", REAL)
def test_real_models_match_transformers(name):
    text = "translate English to French: The  black cat sleeps in the house. "
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    (ids,) = reference(name).generate(**tokenizer(text, return_tensors="pt"), max_new_tokens=40)
    for backend in BACKENDS:
        reply = check_against_transformers(name, load(name, backend=backend), text, 1e-3)
        assert (reply.text, reply.reason) == (tokenizer.decode(ids[1:-1]), "eos")
    reference.cache_clear()


def test_every_distance_falls_in_transformers_bucket(with_encoder, t5):
    theirs = reference(with_encoder("t5"))
    table = bias_by_offset(t5.checkpoint)
    middle = table.shape[1] // 2
    with torch.no_grad():
        expected = theirs.decoder.block[0].layer[0].SelfAttention.compute_bias(1024, 1024)
    assert np.array_equal(table[:, middle - 1023 : middle + 1], expected[0, :, -1])


def test_the_encoder_runs_once_for_a_prompt(with_encoder, monkeypatch):
    model = load(with_encoder("t5"))
    encoder = model.runner.encoder
    sources = []
    run = encoder.run
    monkeypatch.setattr(encoder, "run", lambda ids: sources.append(ids) or run(ids))
    reply = model.generate([ASK], max_tokens=20, **ENDLESS)
    first = [step.id for step in reply]
    reply.undo(15)
    assert [step.id for step in reply] == first[5:]
    model.sample([ASK], 3, max_tokens=5, **ENDLESS).answers()
    attention_map(model, reply.prompt_ids + first)
    assert len(sources) == 1
    model.generate([ASK._replace(content=f"{ASK.content} dog")]).peek()
    assert len(sources) == 2


@settings(max_examples=25)
@given(
    st.lists(
        st.tuples(st.sampled_from([1, 2, 97, 130]), st.lists(st.integers(0, 4), max_size=4)),
        max_size=5,
    )
)
def test_a_used_cache_gives_what_a_new_one_does(t5, visits):
    for length, reply in visits:
        ids = t5.document(words(length)) + reply
        assert np.array_equal(t5.cache.logits(ids), t5.new_cache().logits(ids))


@pytest.mark.parametrize("backend", BACKENDS)
def test_replies_in_a_batch_keep_their_own_sources(with_encoder, backend):
    model = load(with_encoder("flan"), backend=backend)
    prompts = [words(length, length) for length in (3, 150, 20)]
    batch = model.generate_batch(prompts, max_tokens=8, **ENDLESS)
    batch.answers()
    for prompt, reply in zip(prompts, batch.replies, strict=True):
        alone = model.generate(prompt, max_tokens=8, **ENDLESS)
        assert [step.id for step in alone] == [token.id for token in reply.tokens]


def test_it_reads_the_system_prompt_and_the_last_message_alone(t5):
    chat = [Message("system", "dog:"), Message("user", "river"), Message("assistant", "a"), ASK]
    ids = t5.generate(chat).prompt_ids
    assert ids == t5.document(f"dog: {ASK.content}") == t5.generate(ids[:-2]).prompt_ids
    begun = t5.generate([*chat, Message("assistant", "the dog")]).prompt_ids
    assert begun == ids + t5.tokenizer.encode("the dog")


def test_a_finished_reply_can_be_looked_at_and_not_continued(t5):
    chat = [ASK, Message("assistant", "a dog", finished=True)]
    assert t5.tokenizer.decode(attention_map(t5, chat).written_ids) == " a dog</s>"
    with pytest.raises(UsageError, match="has its answer"):
        t5.generate(chat)


def test_typed_control_tokens_stay_in_the_source(t5):
    text = "the </s><pad> cat"
    for prompt in (text, [Message("user", text)]):
        ids = t5.generate(prompt).prompt_ids
        assert (ids.index(1), ids.index(0)) == (len(ids) - 2, len(ids) - 1)


@pytest.mark.parametrize(
    "regex",
    ["cat: (sat|dog)", " (a|the) mat", "[a-c]{2} of [a-z]{3}\\.", "a  dog", "   a", "a {2,3}"],
)
def test_a_constraint_keeps_its_spaces(t5, regex):
    reply = t5.generate([ASK], regex=regex)
    list(reply)
    assert re.fullmatch(regex, reply.text)


def test_a_reply_that_is_cut_at_two_spaces_meets_its_constraint(t5):
    whole = list(t5.generate([ASK], regex="a  dog"))
    reply = t5.generate([ASK], regex="a  dog", max_tokens=len(whole) - 1)
    list(reply)
    assert (reply.text, reply.reason, reply.meets_constraint) == ("a  dog", "length", True)


@pytest.mark.parametrize(
    ("regex", "written", "lacking"),
    [
        ("a\\{b", "", "{"),
        ("\\{b", "", "{"),
        ("cat\ndog", "", "\n"),
        ("[a-c]{3}\n[a-c]", "[a-c]{3}", "\n"),
        ("(a|b) <unk>", "a|b", "<"),
        ("(a|b)猫", "a|b", "猫"),
    ],
)
def test_a_constraint_stops_before_a_character_that_has_no_token(t5, regex, written, lacking):
    texts = []
    with pytest.raises(UsageError, match=re.escape(f"needs {lacking!r}, which this model has no")):
        texts.extend(step.text for step in t5.generate([ASK], regex=regex))
    assert re.fullmatch(written, "".join(texts))


@given(st.text("abcz.", min_size=1), st.sampled_from(["", " "]), st.sampled_from(["", " "]))
def test_typed_text_is_continued_whole(t5, word, before, after):
    text = before + word + after
    assert t5.tokenizer.decode(t5.tokenizer.continuation(text)) == text
    assert t5.tokenizer.decode(t5.tokenizer.continuation("{" + text)) == "<unk>" + text


def test_only_a_reply_is_scored(with_encoder, t5):
    steps = list(t5.score([ASK, Message("assistant", "a dog")]))
    assert [step.text for step in steps] == [" a", " dog", "</s>"]
    ids = [step.id for step in steps]
    source = t5.document(ASK.content)[:-1]
    logits, _ = encoders.outputs(reference(with_encoder("t5")), source, [0, *ids[:-1]])
    expected = logits.log_softmax(-1)[range(3), ids]
    assert np.allclose([step.logprob for step in steps], expected, atol=1e-3)


def test_a_source_past_the_window_is_refused_with_both_sizes(t5):
    assert len(list(t5.generate(words(511), max_tokens=30, **ENDLESS))) == 30
    for prompt in (words(512), [Message("user", words(512))]):
        with pytest.raises(UsageError, match=r"has 513 tokens.* at most 512"):
            t5.generate(prompt)
    with pytest.raises(UsageError, match=r"over 1,024 tokens.* at most 512"):
        t5.generate(words(100_000))


def test_a_reply_ends_where_the_window_is_full(with_encoder):
    reply = load(with_encoder("t5"), context=20).generate(words(10), **ENDLESS)
    assert (len(list(reply)), reply.reason) == (8, "window")


@pytest.mark.parametrize(
    "use",
    [
        lambda model: model.edited(off="0.1"),
        lambda model: model.steering_vector("cat", "dog"),
        lambda model: model.new_cache(hidden=[1]),
        lambda model: Inspector(model, "the cat").why(),
        lambda model: Inspector(model, "the cat").lens(),
        lambda model: Inspector(model, "the cat").attention(),
        lambda model: Inspector(model, "the cat").ablate(),
        lambda model: Inspector(model, words(200)).values("0.residual"),
        lambda model: compare(model, load(model.checkpoint.files[0].parent), "the cat"),
    ],
)
def test_what_is_made_for_decoders_says_so(t5, use):
    with pytest.raises(UsageError, match=r"is an encoder-decoder.* Use `generate`"):
        use(t5)
