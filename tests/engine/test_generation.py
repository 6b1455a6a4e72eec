"""The loop, the cache behind it, and the context window."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from glasschat.engine import Message, UsageError, load
from tests.support import tiny

ENDLESS = {"ban": ["<|im_end|>", "<|im_start|>", "<|endoftext|>"], "seed": 3}
HELLO = [Message("system", "Be brief."), Message("user", "the cat sat")]


@pytest.fixture(scope="module", params=["cpu", "torch"])
def either(request, checkpoints):
    return load(checkpoints("mistral"), backend=request.param), tiny.reference(
        checkpoints("mistral")
    )


@given(
    moves=st.lists(
        st.tuples(st.sampled_from(["step", "run", "undo", "pick", "branch"]), st.integers(3, 300)),
        max_size=12,
    )
)
def test_any_steps_undos_picks_and_branches_equal_an_uncached_pass(either, moves):
    model, reference = either
    generation = model.generate(HELLO, **ENDLESS)
    for move, number in moves:
        if move == "undo":
            generation.undo(number % 40)
        elif move == "branch":
            generation = model.generate(HELLO, prefix=generation.tokens[: number % 9], **ENDLESS)
        elif move == "run":
            list(zip(range(number % 40), generation, strict=False))
        else:
            generation.advance(number if move == "pick" else None)
        expected = tiny.reference_logprobs(
            reference, generation.prompt_ids + [t.id for t in generation.tokens]
        )[-1]
        top = generation.peek().top
        np.testing.assert_allclose([c.logprob for c in top], np.sort(expected)[:-21:-1], atol=3e-4)


def test_a_seed_gives_the_same_reply_cached_or_not_and_after_undo(model):
    first = list(model.generate(HELLO, max_tokens=40, cache=model.new_cache(), **ENDLESS))
    for _ in range(2):
        generation = model.generate(HELLO, max_tokens=40, **ENDLESS)
        assert list(generation) == first
    generation.undo(30)
    assert list(generation) == first[10:]
    assert list(model.generate(HELLO, max_tokens=40, **ENDLESS | {"seed": 4})) != first


def test_only_changed_tokens_are_computed(folder):
    model = load(folder, draft="off")

    def cost(prompt, **options):
        before = model.cache.computed
        generation = model.generate(prompt, **options)
        generation.peek()
        return model.cache.computed - before, generation.prompt_ids

    reply = model.generate(HELLO, max_tokens=60, regex="[a-z ]{200}", seed=1)
    steps, read = list(reply), len(model.cache.ids)
    assert cost(HELLO, prefix=steps[:50])[0] == 0  # undo
    assert cost(HELLO, prefix=steps[:5])[0] == 1  # looking far back
    assert cost(HELLO)[0] == 1  # regenerate
    history = [*HELLO, Message("assistant", reply.text, tuple(step.id for step in steps))]
    computed, ids = cost([*history, Message("user", "and then 1")])
    assert computed == len(ids) - read
    assert cost([*history, Message("user", "and then 2")])[0] == len(ids) - ids.index(
        model.tokenizer.encode("1")[0]
    )


def test_reading_reports_progress_can_be_cancelled_and_grows_the_cache_by_use(model):
    cache, ids, seen = model.new_cache(), tiny.random_ids(900), []

    def cancel(progress):
        seen.append((progress.done, progress.total))
        if len(seen) == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cache.logits(ids, cancel)
    assert seen == [(0, 900), (96, 900), (192, 900)]
    assert len(cache.state.key_values.blocks) == 2
    assert np.array_equal(cache.logits(ids), model.new_cache().logits(ids))
    assert cache.computed == 900


@pytest.mark.parametrize(
    "source", ["config.json", "generation_config.json", "tokenizer_config.json"]
)
def test_every_end_token_stops(own_folder, source):
    tiny.edit_json(own_folder / source, eos_token_id=[2, 0], eos_token="<|endoftext|>")
    generation = load(own_folder).generate("the", logit_bias=["#0=99"])
    assert [(step.id, step.text) for step in generation] == [(0, "")]
    assert generation.reason == "eos"


@pytest.mark.parametrize(
    ("settings", "text", "reason"),
    [
        ({"stop": ["34"]}, "12", "stop"),
        ({"stop": ["456"]}, "12345", "eos"),
        ({"stop": ["34"], "max_tokens": 3}, "123", "length"),
    ],
)
def test_held_text_comes_out_unless_it_is_a_stop(model, settings, text, reason):
    generation = model.generate("the", regex="12345", **settings)
    steps = list(generation)
    assert ("".join(step.text for step in steps), generation.reason) == (text, reason)
    assert not any(step.text for step in steps if step.ends)


@pytest.mark.parametrize("context", [1024, 40])
def test_forced_tokens_are_read_in_batches_with_the_same_odds(folder, monkeypatch, context):
    model, ids = load(folder, draft="off", context=context), tiny.random_ids(100)
    singly = model.generate("the", seed=1, cache=model.new_cache())
    expected = [singly.advance(token) for token in ids]
    passes, run = [], model.backend.run
    monkeypatch.setattr(model.backend, "run", lambda *work: passes.append(1) or run(*work))
    assert list(model.generate("the", seed=1).force(ids)) == expected
    assert len(passes) < 15


def test_resuming_inside_a_character_completes_it(model):
    start = model.generate("the", regex="€")
    first = start.advance()
    assert first.text == ""
    assert "".join(step.text for step in model.generate("the", regex="€", prefix=[first])) == "€"


@given(cuts=st.lists(st.integers(1, 4), min_size=12, max_size=12), stop=st.booleans())
def test_a_reply_continued_after_any_limits_reads_as_an_unbroken_one(model, cuts, stop):
    settings = {"regex": "猫猫 123", "stop": ["12"] if stop else [], "seed": 1}
    steps = []
    for limit in cuts:
        reply = model.generate("the", prefix=steps, max_tokens=limit, **settings)
        steps += reply
        assert "\ufffd" not in reply.text
        if reply.reason != "length":
            break
    if stop:  # what a limit has given out cannot be taken back, but the stop still stops
        assert (reply.text in ("猫猫 ", "猫猫 1"), reply.reason) == (True, "stop")
    else:
        assert (reply.text, reply.reason) == ("猫猫 123", "eos")


@pytest.fixture(scope="module")
def narrow(folder):
    return load(folder, context=256, draft="off")


def turns(count):
    return [Message(role, f"{role[0]}{n}") for n in range(count) for role in ("user", "assistant")]


def test_truncation_keeps_the_ends_drops_whole_turns_and_stays_put(narrow):
    dropped, cuts = 0, 0
    for count in range(60):
        messages = [HELLO[0], *turns(count), Message("user", "newest")]
        generation = narrow.generate(messages, dropped=dropped, max_tokens=50)
        step, before = generation.peek(), dropped
        dropped, kept = step.dropped, [HELLO[0], *messages[1 + step.dropped :]]
        assert kept[1].role == "user"
        assert generation.prompt_ids == narrow.generate(kept, max_tokens=1).prompt_ids
        assert len(generation.prompt_ids) <= 256 - 50
        assert bool(generation.source.dropped_tokens()) == bool(dropped)
        cuts += dropped != before
    assert 5 < cuts < 18


def test_a_reply_drops_more_turns_and_then_ends_saying_why(narrow, folder):
    generation = narrow.generate([*turns(6), Message("user", "go")], **ENDLESS)
    steps = list(generation)
    assert generation.reason == "window"
    assert (steps[0].dropped, steps[-1].dropped, steps[-1].context_tokens) == (0, 12, 255)
    seen = narrow.generate([Message("user", "go")]).prompt_ids + [step.id for step in steps[:-1]]
    assert steps[-1].logprob == pytest.approx(
        tiny.reference_logprobs(tiny.reference(folder), seen)[-1, steps[-1].id], abs=1e-3
    )
    generation.undo(len(steps) - 3)  # back to before the cut, whose context returns
    assert generation.advance() == steps[3]


def test_a_message_that_cannot_fit_is_refused_with_both_sizes(narrow):
    with pytest.raises(UsageError, match=r"takes 3\d\d tokens .* holds 256"):
        narrow.generate([*turns(2), Message("user", "1" * 300)])


def test_raw_mode_drops_the_oldest_tokens_and_goes_on(narrow):
    text = "0123456789" * 60
    generation = narrow.generate(text, max_tokens=600, **ENDLESS)
    assert generation.prompt_ids == narrow.document(text)[generation.source.dropped_tokens() :]
    steps = list(generation)
    assert (len(steps), generation.reason) == (600, "length")
    assert max(step.context_tokens for step in steps) == 255


def test_a_long_text_is_scored_in_overlapping_windows(narrow, folder):
    ids, reference = tiny.random_ids(700), tiny.reference(folder)
    steps = list(narrow.score(ids))
    assert [step.id for step in steps] == ids[1:]
    assert min(step.context_tokens for step in steps[256:]) == 128
    for position in (1, 255, 256, 257, 400, 699):
        step = steps[position - 1]
        expected = tiny.reference_logprobs(
            reference, ids[position - step.context_tokens : position]
        )[-1]
        assert step.logprob == pytest.approx(expected[step.id], abs=1e-3)
        assert step.rank == (expected > expected[step.id]).sum() + 1


@pytest.mark.parametrize("prompt", ["", [], [Message("user", " \n")]])
def test_an_empty_prompt_is_refused(model, prompt):
    with pytest.raises(UsageError, match="prompt is empty"):
        model.generate(prompt)
