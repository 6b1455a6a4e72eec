"""Each stage against an independent reference, and the draw against the probabilities shown."""

import json
import re
from collections import Counter

import jsonschema
import numpy as np
import pytest
import torch
import transformers as hf
from hypothesis import given
from hypothesis import strategies as st

from glasschat.engine import Sampling, UsageError
from glasschat.engine.sampling.pool import largest
from glasschat.engine.sampling.sampler import Sampler
from glasschat.engine.sampling.settings import PRESETS, suggested_by
from tests.support import tiny

PLAIN = Sampling(**PRESETS["unfiltered"])
seeds, shares = st.integers(0, 10_000), st.floats(0.02, 0.98)


def random_logits(seed, size=tiny.VOCABULARY):
    random = np.random.default_rng(seed)
    return (random.normal(size=size) * random.uniform(0.5, 4)).astype(np.float32)


def sampled_odds(model, logits, context=(5,), reply=(), seed=0, **settings):
    sampled = Sampler(PLAIN.with_changes(settings), seed, model.tokenizer).sample(
        logits, context, reply
    )
    return sampled.final.probabilities_of(range(len(logits)))


def softmax(logits):
    return torch.as_tensor(logits).softmax(-1).numpy()


@given(
    seed=seeds, p=shares, k=st.integers(1, 500), heat=st.floats(0.05, 3), penalty=st.floats(0.5, 2)
)
def test_stages_match_transformers(model, seed, p, k, heat, penalty):
    logits, context = random_logits(seed), tiny.random_ids(60, seed)
    stages = {
        ("logit_bias", ("#7=2.5", "#9=-4")): hf.SequenceBiasLogitsProcessor(
            [[[7], 2.5], [[9], -4.0]]
        ),
        ("ban", ("#3", f"#{logits.argmax()}")): hf.SuppressTokensLogitsProcessor(
            [3, logits.argmax()]
        ),
        ("repeat_penalty", penalty): hf.RepetitionPenaltyLogitsProcessor(penalty),
        ("temperature", heat): hf.TemperatureLogitsWarper(heat),
        ("top_k", k): hf.TopKLogitsWarper(k),
        ("top_p", p): hf.TopPLogitsWarper(p),
        ("min_p", p / 3): hf.MinPLogitsWarper(p / 3),
        ("typical_p", p): hf.TypicalLogitsWarper(p),
    }
    for chosen in [*([stage] for stage in stages), list(stages)]:
        processors = hf.LogitsProcessorList(stages[stage] for stage in chosen)
        expected = softmax(processors(torch.tensor([context]), torch.tensor(logits)[None])[0])
        np.testing.assert_allclose(
            sampled_odds(model, logits, context, **dict(chosen)), expected, atol=2e-5
        )


@given(seed=seeds, reply=st.lists(st.integers(0, 9), max_size=30))
def test_presence_and_frequency_follow_their_formula(model, seed, reply):
    logits, counts = (
        random_logits(seed),
        np.bincount(np.array(reply, int), minlength=tiny.VOCABULARY),
    )
    actual = sampled_odds(
        model, logits, [300, *reply], reply, presence_penalty=0.7, frequency_penalty=0.2
    )
    np.testing.assert_allclose(
        actual, softmax(logits - 0.7 * (counts > 0) - 0.2 * counts), atol=1e-5
    )


@given(seed=seeds, text=st.text("ab:", min_size=1, max_size=30), allowed=st.integers(1, 3))
def test_dry_penalises_by_the_longest_repeat(model, seed, text, allowed):
    logits, ids = random_logits(seed), {c: model.tokenizer.encode(c)[0] for c in "ab:"}
    expected, phrase = logits.copy(), text.rpartition(":")[2]
    for letter, token in ids.items():
        repeats = [n for n in range(allowed, len(phrase) + 1) if phrase[-n:] + letter in text]
        expected[token] -= 0.8 * 1.75 ** (max(repeats) - allowed) if repeats else 0
    actual = sampled_odds(
        model, logits, [ids[c] for c in text], dry_multiplier=0.8, dry_allowed=allowed
    )
    np.testing.assert_allclose(actual, softmax(expected), atol=1e-5)


def test_xtc_sometimes_cuts_all_likely_tokens_but_the_last(model):
    logits = np.log(np.array([0.5, 0.25, 0.15, 0.06, 0.04], np.float32))
    results = [sampled_odds(model, logits, seed=seed, xtc_probability=0.3) for seed in range(400)]
    cut = [odds for odds in results if odds[0] == 0]
    assert 90 < len(cut) < 150
    np.testing.assert_allclose(cut[0], [0, 0, 0.6, 0.24, 0.16], atol=1e-6)


@given(
    seed=seeds,
    size=st.sampled_from([5, 600, 5000]),
    count=st.integers(0, 700),
    coarse=st.booleans(),
)
def test_largest_equals_a_stable_sort(seed, size, count, coarse):
    scores = random_logits(seed, size).round(0 if coarse else 6)
    assert largest(scores, count).tolist() == np.argsort(-scores, kind="stable")[:count].tolist()


@pytest.mark.parametrize(
    "settings", [{"top_k": 6, "temperature": 1.5}, {"top_p": 0.3, "temperature": 0.6}, {}]
)
def test_frequencies_match_the_probabilities_shown(model, settings):
    draws, sampling = 2500, PLAIN.with_changes(settings | {"top": 400})
    shown = {c.id: c.probability for c in model.generate("the cat", sampling).peek().top}
    steps = [
        model.generate("the cat", sampling, seed=seed, top=0).advance() for seed in range(draws)
    ]
    counts = Counter(step.id for step in steps)
    assert sum(shown.values()) == pytest.approx(1)
    for token, odds in shown.items():
        assert abs(counts[token] - draws * odds) <= 4.5 * (
            draws * odds * (1 - odds)
        ) ** 0.5 + 2 * bool(odds)
    assert all(step.draw.start <= step.draw.value < step.draw.stop for step in steps)


def test_a_step_reports_the_model_and_what_cut_each_candidate(model):
    step = model.generate("the cat", PLAIN, top_k=5, min_p=1, top=8, seed=1).peek()
    odds = softmax(model.cache.logits(model.document("the cat"))[: tiny.VOCABULARY])
    assert [c.cut_by for c in step.top] == [None, *["min-p"] * 4, *["top-k"] * 3]
    assert [(stage.label, stage.kept) for stage in step.stages] == [("top-k 5", 5), ("min-p 1", 1)]
    assert step.top[0].trail == pytest.approx((odds.max() / np.sort(odds)[-5:].sum(), 1))
    assert step.entropy == pytest.approx(-(odds * np.log2(odds)).sum(), abs=1e-4)
    assert step.rest == pytest.approx(np.sort(odds)[:-8].sum(), abs=1e-5)


def test_rows_that_pad_the_vocabulary_are_never_drawn(model):
    logits = np.zeros(tiny.VOCABULARY + 7, np.float32)
    logits[-7:] = 50
    assert Sampler(PLAIN, 0, model.tokenizer).sample(logits, [1], []).token < tiny.VOCABULARY


def test_banning_everything_keeps_the_best_but_never_breaks_a_constraint(model):
    everything = [f"#{n}" for n in range(tiny.VOCABULARY)]
    step = model.generate("the", ban=everything).advance()
    assert (step.rank, step.stages[0].rescued) == (1, True)
    generation = model.generate("the", ban=everything, regex="[0-9]{3}")
    list(generation)
    assert re.fullmatch("[0-9]{3}", generation.text)


SCHEMA = {
    "type": "object",
    "properties": {
        "size": {"type": "integer", "minimum": 1, "maximum": 99},
        "kind": {"enum": ["é", "b"]},
    },
    "required": ["size", "kind"],
    "additionalProperties": False,
}


@given(
    seed=seeds,
    pattern=st.sampled_from([r"(yes|no), [0-9]{2,4}\.", "[α-ω]{3}🙂", "a?", r"<\|im_end\|>x"]),
)
def test_constrained_output_always_matches(model, seed, pattern):
    generation = model.generate("the", seed=seed, temperature=3, xtc_probability=1, regex=pattern)
    steps = list(generation)
    assert re.fullmatch(pattern, generation.text)
    assert generation.reason == "eos"
    assert any(c.cut_by == "constraint" for c in steps[0].top)
    generation = model.generate("the", seed=seed, json_schema=json.dumps(SCHEMA))
    list(generation)
    jsonschema.validate(json.loads(generation.text), SCHEMA)


def test_a_constraint_survives_undo_and_refuses_a_forced_break(model):
    generation = model.generate("the", regex="[0-9]{2}x", seed=1)
    list(generation)
    generation.undo(2)
    with pytest.raises(UsageError, match="would break the constraint"):
        generation.advance(model.tokenizer.encode("7")[0])
    assert generation.advance().text == "x"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"temperature": -1}, "temperature must be a number from 0 to 100"),
        ({"temperature": float("nan")}, "temperature must be"),
        ({"top_k": 1.5}, "top-k must be a whole number"),
        ({"stop": [""]}, "stop must be text that is not empty"),
        ({"logit_bias": ["cat"]}, "logit-bias must look like"),
        ({"ban": ["zebra crossing"]}, "is not one token"),
        ({"ban": ["#400"]}, "from 0 to 399"),
        ({"regex": "(a"}, "regex cannot be used"),
        ({"json_schema": "{"}, "JSON schema cannot be used"),
        ({"json_schema": '{"type": "cat"}'}, "JSON schema cannot be used"),
        ({"tempreture": 1}, "no setting 'tempreture'"),
    ],
)
def test_bad_settings_are_named(model, settings, message):
    with pytest.raises(UsageError, match=message):
        model.generate("the", **settings)


def test_defaults_come_from_the_checkpoint():
    suggested = suggested_by(
        {"temperature": 0.2, "top_k": None, "repetition_penalty": 1.1, "top_p": 7}
    )
    assert suggested == Sampling(temperature=0.2, repeat_penalty=1.1)
    assert suggested_by({"do_sample": False, "temperature": 0.9}).temperature == 0
