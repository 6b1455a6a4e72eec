"""Guesses: where they come from, when they are made, and that they change nothing."""

import gzip
import itertools
import json
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from glasschat.engine import load
from glasschat.engine.guessing import phrases as phrases_module
from glasschat.engine.guessing.estimates import PassCosts
from glasschat.engine.guessing.phrases import DISCOUNT, Phrases, count_phrases
from glasschat.engine.guessing.repeats import LONGEST, Repeats
from glasschat.engine.prefixes import common_prefix
from tests.engine.test_generation import ENDLESS
from tests.support import tiny
from tests.support.guessing import clock_by_passes, only_the_draft_guesses

TEXTS = st.lists(st.integers(0, 3), max_size=60)


@given(TEXTS, TEXTS, st.integers(0, 300))
def test_the_common_prefix_is_that_of_a_plain_loop(a, b, shared):
    same = len(list(itertools.takewhile(lambda pair: pair[0] == pair[1], zip(a, b, strict=False))))
    assert common_prefix([7] * shared + a, [7] * shared + b) == shared + same


@given(TEXTS, TEXTS)
def test_phrases_are_counted_as_by_absolute_discounting(text, last):
    expected = Counter()
    weight = 1.0
    for length in range(min(3, len(last)), 0, -1):
        places = (n for n in range(3, len(text)) if text[n - length : n] == last[-length:])
        if (followers := Counter(text[n] for n in places)).total() > 1:
            for token, count in followers.items():
                expected[token] += weight * (count - DISCOUNT) / followers.total()
            weight *= DISCOUNT * len(followers) / followers.total()
    phrases = Phrases(count_phrases(np.array(text, np.int64)))
    assert phrases.after(last) == pytest.approx(dict(expected), rel=1e-5)


@given(st.lists(st.lists(st.integers(0, 5), min_size=1, max_size=30), min_size=1, max_size=4))
def test_repeats_are_found_whatever_was_read_before(texts):
    repeats = Repeats()
    for text in texts:
        repeats.read(text)
    for place, length in repeats.matches.items():
        shared = common_prefix(text[:place][::-1], text[::-1])
        assert length == min(shared, LONGEST)
    earlier_uses = {n + 1 for n in range(len(text) - 1) if text[n] == text[-1]}
    assert set(sorted(earlier_uses)[-12:]) <= repeats.matches.keys() <= earlier_uses


def test_a_vocabulary_that_cannot_spell_the_built_in_text_still_writes(own_folder):
    path = own_folder / "tokenizer.json"
    words = json.loads(path.read_text())
    vocabulary = words["model"]["vocab"]
    words["model"] = {"type": "WordLevel", "vocab": vocabulary, "unk_token": "missing"}
    path.write_text(json.dumps(words))
    model = load(own_folder)
    assert len(list(model.generate([5, 6, 7], max_tokens=20, **ENDLESS))) == 20


def test_the_longest_repeat_outvotes_the_latest():
    repeats = Repeats()
    repeats.read([1, 2, 3, 9, 7, 2, 3, 8, 1, 2, 3])
    odds = repeats.blend(repeats.matches, {5: 0.1})
    assert sorted(odds, key=odds.get, reverse=True) == [9, 8, 5]


def test_costs_are_learned_through_a_change_in_the_machines_speed():
    costs = PassCosts()
    for number, tokens in enumerate([1, 1, *[1, 2, 4, 3] * 30]):
        costs.record(tokens, (1 + 0.3 * (tokens - 1)) * (3 if number > 60 else 1))
    assert costs.of(4) / costs.of(1) == pytest.approx(1.9, rel=0.05)


@pytest.mark.parametrize("precision", ["exact", "q8"])
@pytest.mark.parametrize("variant", ["llama", "phi3"])
@pytest.mark.parametrize("guesser", ["text", "draft model"])
def test_guessing_changes_no_step(checkpoints, precision, variant, guesser, monkeypatch):
    folder = checkpoints(variant)
    plain, guessing = (
        load(folder, precision=precision, context=200, draft=draft)
        for draft in ("off", "auto" if guesser == "text" else str(folder))
    )
    spans = clock_by_passes(guessing, monkeypatch)
    if guesser == "draft model":
        only_the_draft_guesses(monkeypatch)
    written = 0
    for settings in (
        {"temperature": 0},
        {"top_k": 2, "repeat_penalty": 1.1},
        {"regex": "(ab){200}"},
    ):
        expected, actual = (
            list(model.generate("the cat " * 9, max_tokens=300, **ENDLESS, **settings))
            for model in (plain, guessing)
        )
        assert actual == expected
        written += len(actual)
    assert len(spans) < 0.9 * written
    assert any(span.end - span.position < span.tokens for span in spans), "no tree branched"


@pytest.mark.parametrize("extra_cost", [0.1, 0.5, 1.0])
def test_guesses_that_do_not_pay_are_given_up(folder, extra_cost, monkeypatch):
    model = load(folder)
    spans = clock_by_passes(model, monkeypatch, extra_cost)
    steps = list(model.generate("the", temperature=100, top_k=0, max_tokens=200, **ENDLESS))
    spent = sum(1 + extra_cost * (span.tokens - 1) for span in spans[1:])
    assert spent < len(steps) / 0.95


def test_a_draft_catches_up_without_computing_logits(folder, monkeypatch):
    draft = load(folder, draft=str(folder)).speculator.draft
    backend = draft.cache.runner.backend
    ids = tiny.random_ids(30)
    expected = draft.cache.fork().logits(ids)
    passes = []
    run = backend.run
    monkeypatch.setattr(backend, "run", lambda work: passes.append(work) or run(work))
    draft.catch_up(ids)
    assert np.array_equal(draft.cache.logits(ids), expected)
    assert [(len(work.embeddings), len(work.output_rows())) for work in passes] == [(29, 0), (1, 1)]


def test_phrases_follow_a_text_that_changes_and_keeps_its_size(folder, tmp_path, monkeypatch):
    tokenizer = load(folder).tokenizer
    monkeypatch.setattr(phrases_module, "TEXT", tmp_path / "phrases.txt.gz")
    for word in ("cat", "dog"):
        phrases_module.TEXT.write_bytes(gzip.compress(f" the {word}".encode() * 9, compresslevel=0))
        start = tokenizer.encode(" the")
        odds = Phrases.of(tokenizer).after(start)
        assert max(odds, key=odds.get) == tokenizer.encode(f" the {word}")[len(start)]


def test_nothing_stored_for_guessing_depends_on_what_was_said(folder, tmp_path, monkeypatch):
    stored = []
    for text in ("the cat sat", "my secret is safe"):
        monkeypatch.setenv("GLASSCHAT_HOME", str(tmp_path / text))
        model = load(folder, draft=str(folder))
        list(model.generate(text, max_tokens=40, **ENDLESS))
        files = (path for path in (tmp_path / text).rglob("*") if path.is_file())
        stored.append({f.name: f.read_bytes() for f in files if "kernels" not in f.parts})
        assert list((tmp_path / text).rglob("phrases/*"))
    assert stored[0] == stored[1]
