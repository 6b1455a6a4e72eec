"""Passes of several segments, forks, and edits at taps."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from glasschat.engine import UsageError, load
from glasschat.engine.backends.base import LOGITS
from glasschat.engine.backends.cpu import backend as cpu_backend
from glasschat.engine.model.taps import Edit, Edits
from glasschat.engine.runner import Segment
from tests.support import tiny

TEXTS = [tiny.random_ids(300, seed) for seed in range(3)]
IDS = TEXTS[0]
WIDTH = tiny.SHAPE["hidden_size"]
# Between them: experts, DeltaNet, convolutions, shared caches and per-layer embeddings.
UNLIKE = ["qwen3.5-moe", "lfm2", "gemma4"]


@pytest.fixture(scope="module", params=[*UNLIKE, "torch"])
def any_model(request, checkpoints):
    if request.param == "torch":
        return load(checkpoints(UNLIKE[0]), backend="torch")
    return load(checkpoints(request.param), backend="cpu")


def assert_same(model, actual, expected):
    """The same bits on `cpu`."""
    np.testing.assert_allclose(
        actual, expected, rtol=0, atol=0 if model.info.backend == "cpu" else 1e-3
    )


@settings(max_examples=12)
@given(cuts=st.lists(st.tuples(st.integers(0, 260), st.integers(1, 30)), min_size=2, max_size=3))
def test_segments_in_one_pass_give_what_each_gives_alone(any_model, cuts):
    taps = frozenset({"1.residual", f"{max(any_model.info.spec.attention_layers)}.scores"})
    segments = []
    for text, (position, tokens) in zip(TEXTS, cuts, strict=False):
        cache = any_model.new_cache([Edit("0.mlp", scale=1 + tokens / 30)], hidden=[tokens])
        if position:
            cache.logits(text[:position])
        ids = text[position : position + tokens]
        segments.append(Segment(cache.state, position, ids, outputs=tokens // 2))
    alone = [
        any_model.runner.run([Segment(s.state.fork(), s.position, s.ids, s.outputs)], taps)[0]
        for s in segments
    ]
    for actual, expected in zip(any_model.runner.run(segments, taps), alone, strict=True):
        for name in (LOGITS, *taps):
            assert_same(any_model, actual[name], expected[name])


@settings(max_examples=12)
@given(moves=st.lists(st.tuples(st.integers(0, 9), st.integers(1, 290), st.booleans()), max_size=6))
def test_forks_never_disturb_each_other(any_model, moves):
    caches = [any_model.new_cache()]
    caches[0].logits(IDS)
    for which, length, forks in moves:
        cache = caches[which % len(caches)]
        if forks:
            caches.append(cache := cache.fork())
        cache.logits([*cache.ids[:length], *TEXTS[1][:length]][:300])
    for cache in caches:
        ids = [*cache.ids, 7]
        assert_same(any_model, cache.logits(ids), any_model.new_cache().logits(ids))


def test_a_fork_shares_the_blocks_of_the_common_prefix(model):
    cache = model.new_cache()
    cache.logits(IDS)
    fork = cache.fork()
    fork.logits([*IDS, 5])
    pairs = zip(cache.state.key_values.blocks, fork.state.key_values.blocks, strict=True)
    assert [a is b for a, b in pairs] == [True, True, False]
    assert fork.computed == 1


@pytest.mark.parametrize("backend", ["cpu", "torch"])
def test_edits_match_hooks_in_transformers(folder, backend):
    random = np.random.default_rng(0)
    steering, *patches = random.normal(size=(3, WIDTH)).astype(np.float32)
    edits = [
        Edit("0.mlp", scale=0.5),
        Edit("0.mlp", shift=steering),
        Edit.replacing("2.mlp", patches, positions=[3, 100]),
        Edit("3.mlp", scale=steering, positions=[119]),
    ]

    def replace(module, inputs, output):
        output[0, [3, 100]] = torch.from_numpy(np.stack(patches))

    def scale(module, inputs, output):
        output[0, 119] *= torch.from_numpy(steering)

    reference = tiny.reference(folder)
    layers = reference.model.layers
    layers[0].mlp.register_forward_hook(lambda m, i, out: out * 0.5 + torch.from_numpy(steering))
    layers[2].mlp.register_forward_hook(replace)
    layers[3].mlp.register_forward_hook(scale)
    model = load(folder, backend=backend)
    plain = tiny.all_logits(model, IDS[:130], model.cache)
    cache = model.new_cache(edits)
    expected = tiny.reference_logprobs(reference, IDS[:130])
    for _ in range(2):  # the second time is a replay
        actual = tiny.log_softmax(tiny.all_logits(model, IDS[:130], cache))
        np.testing.assert_allclose(actual, expected, atol=5e-4)
    assert np.array_equal(tiny.all_logits(model, IDS[:130], model.cache), plain)


def test_a_cache_keeps_its_edits_as_they_were_given(model):
    shift = np.ones(WIDTH, np.float32)
    expected = model.new_cache([Edit("1.residual", shift=shift)]).logits(IDS[:9])
    cache = model.new_cache([Edit("1.residual", shift=shift)])
    shift[:] = 5
    assert np.array_equal(cache.logits(IDS[:9]), expected)


def test_edits_of_one_shape_share_a_plan(folder, monkeypatch):
    model = load(folder, backend="cpu")
    plans = []
    plan = cpu_backend.Plan
    monkeypatch.setattr(cpu_backend, "Plan", lambda *given: plans.append(1) or plan(*given))
    replies = {
        tuple(step.id for step in model.generate("the", cache=cache, max_tokens=9, temperature=0))
        for cache in (model.new_cache([Edit("1.mlp", scale=scale)]) for scale in (0, 9, -9))
    }
    assert len(replies) > 1
    assert len(plans) == 1


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (Edit("1.residaul"), "no tap '1.residaul'. The nearest is '1.residual'"),
        (Edit("4.mlp"), "no tap '4.mlp'"),
        (Edit("1.scores"), "can only be read"),
        (Edit("1.mlp", shift=[1, 2]), f"a row of {WIDTH}"),
        (Edit("1.mlp", shift=np.ones((2, WIDTH)), positions=[1]), "for each of its positions"),
        (Edit("1.mlp", scale=np.nan), "finite"),
    ],
)
def test_an_edit_that_cannot_apply_is_refused(model, edit, message):
    with pytest.raises(UsageError, match=message):
        model.runner.new_state(Edits((edit,)))


def test_an_unknown_tap_cannot_be_read(model):
    with pytest.raises(UsageError, match=r"no tap '0\.experts'"):
        list(model.new_cache().passes(IDS[:5], 0, taps=frozenset({"0.experts"})))
