"""Recurrent layers cannot forget a token, so going back starts from a snapshot."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from glasschat.engine import Message, load
from glasschat.engine.state import snapshots
from tests.support import tiny
from tests.support.guessing import clock_by_passes

IDS = tiny.random_ids(4096)
ENDLESS = {"ban": ["<|im_end|>", "<|im_start|>", "<|endoftext|>"], "seed": 3}
CHAT = [Message("system", "Be brief."), Message("user", "the cat sat on a mat " * 30)]


@pytest.fixture(scope="module", params=["qwen3.5", "lfm2"])
def hybrid_folder(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("hybrid") / "model"
    return tiny.write(folder, request.param, max_position_embeddings=8192)


@pytest.fixture(scope="module")
def hybrid(hybrid_folder):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(snapshots, "BUDGET", 0)  # as for the largest model
        yield load(hybrid_folder, backend="cpu", draft="off")


@pytest.fixture(scope="module")
def long_text(hybrid):
    """A cache of 4,096 tokens that were read in two ways, and every position's logits."""
    cache = hybrid.new_cache()
    cache.logits(IDS[:3500])
    for length in range(3501, 4097):
        cache.logits(IDS[:length])
    return cache, tiny.all_logits(hybrid, IDS)


def cost(cache, action):
    before = cache.computed
    action()
    return cache.computed - before


@settings(max_examples=25)
@given(length=st.one_of(st.integers(1, 4096), st.sampled_from([512, 513, 3584, 3585, 4096])))
def test_a_branch_anywhere_computes_at_most_512_and_gives_a_fresh_runs_bits(long_text, length):
    cache = long_text[0].fork()
    cache.logits([*IDS[: length - 1], 1])
    assert cache.computed <= 512
    assert np.array_equal(cache.logits(IDS[:length]), long_text[1][length - 1])
    assert cache.computed <= 513


@pytest.mark.parametrize("length", range(1018, 1028))
def test_undoing_the_last_token_computes_at_most_8(hybrid, long_text, length):
    cache = hybrid.new_cache()
    cache.logits(IDS[:length])
    assert cost(cache, lambda: cache.logits(IDS[: length - 1])) <= 8
    assert np.array_equal(cache.logits(IDS[: length - 1]), long_text[1][length - 2])
    assert cost(cache, lambda: cache.logits([*IDS[: length - 1], 1])) == 1


def test_looking_at_an_earlier_token_leaves_the_end_warm(long_text):
    cache = long_text[0].fork()
    for length in (700, 699, 3000):
        list(cache.passes(IDS[:length], length - 1, taps=frozenset({"0.residual"})))
    assert cost(cache, lambda: cache.logits([*IDS, 1])) == 1


def test_snapshots_stay_within_their_number(long_text):
    policy = snapshots.SnapshotPolicy(1 << 40)
    assert 8 < len(long_text[0].state.snapshots) <= policy.most_kept(4096)
    for length in (5000, 100_000):
        assert len(policy.wanted(length + 7, length, range(length))) <= policy.most_kept(length)


def test_a_follow_up_a_regenerate_and_an_edit_compute_only_what_changed(hybrid):
    cache = hybrid.new_cache()

    def ask(messages):
        generation = hybrid.generate(messages, cache=cache, max_tokens=150, **ENDLESS)
        return generation, cost(cache, generation.peek)

    reply, _ = ask(CHAT)
    steps = list(reply)
    again, computed = ask(CHAT)
    assert computed == 1
    assert list(again) == steps

    read = len(cache.ids)
    history = [*CHAT, Message("assistant", reply.text, tuple(step.id for step in steps))]
    follow_up, computed = ask([*history, Message("user", "and then?")])
    assert computed == len(follow_up.prompt_ids) - read
    list(follow_up)

    edited, computed = ask([*history, Message("user", "why?")])
    ids = edited.prompt_ids
    user_turn = [n for n, token in enumerate(ids) if token == ids[0]][-2]
    assert computed == len(ids) - user_turn
    assert np.array_equal(cache.logits(ids), hybrid.new_cache().logits(ids))


def test_a_template_that_drops_thoughts_goes_back_only_to_where_one_opened(tmp_path):
    opener = "<word7>"
    template = tiny.TEMPLATE.replace(
        "assistant\n{% endif %}", f"assistant\n{opener}\n{{% endif %}}"
    )
    model = load(tiny.write(tmp_path / "model", "qwen3.5", template=template), draft="off")
    reply = model.generate(CHAT, max_tokens=150, **ENDLESS)
    list(reply)
    shared = reply.prompt_ids.index(model.tokenizer.encode(opener)[0])
    follow_up = model.generate([*CHAT, Message("assistant", "a dog"), Message("user", "why?")])
    assert cost(model.cache, follow_up.peek) == len(follow_up.prompt_ids) - shared


def test_wrong_guesses_change_no_step_and_make_nothing_be_read_again(hybrid_folder, monkeypatch):
    plain = load(hybrid_folder, draft="off")
    guessing = load(hybrid_folder, draft=str(hybrid_folder))  # at q4, so it is sometimes wrong
    spans = clock_by_passes(guessing, monkeypatch)
    expected, actual = (
        list(model.generate("the cat", max_tokens=200, **ENDLESS)) for model in (plain, guessing)
    )
    assert actual == expected
    assert len(spans) < 0.9 * len(actual)
    assert any(after.position < before.end for before, after in itertools.pairwise(spans))
    assert all(span.outputs == span.tokens for span in spans[1:])
