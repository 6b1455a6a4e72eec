"""Why a token was chosen, and sweeps, against hooks on `transformers`."""

from functools import cache
from itertools import islice

import numpy as np
import pytest
import torch

from glasschat.engine import Inspector, UsageError, compare, head_profiles, load
from glasschat.engine.model.taps import Edit
from tests.support import tiny
from tests.support.hooks import Hooked, head_columns, put

CLEAN = tiny.random_ids(9)
CORRUPT = [*CLEAN[:3], 17, *CLEAN[4:]]
A, B = 20, 31
EVERY = slice(None)
FAMILIES = ["llama", "mixtral", "qwen3.5-moe", "lfm2"]
hooked = cache(Hooked)


@pytest.fixture(scope="module", params=FAMILIES)
def variant(request, checkpoints):
    return checkpoints(request.param)


@pytest.fixture(scope="module", params=["cpu", "torch"])
def ours(request, variant):
    return load(variant, backend=request.param, draft="off")


def places(spec, over):
    """Each cell of a sweep, with its tap and its index there."""
    layers = range(len(spec.layers))
    if over == "heads":
        heads = ((n, h) for n, mixer in spec.attention_layers.items() for h in range(mixer.heads))
        return {(n, h): (f"{n}.mixed", (EVERY, head_columns(spec, n, h))) for n, h in heads}
    if over == "blocks":
        blocks = list(enumerate(["attention", "mlp"]))
        return {(n, k): (f"{n}.{name}", (EVERY, EVERY)) for n in layers for k, name in blocks}
    return {(n, p): (f"{n}.residual", (p, EVERY)) for n in layers for p in range(len(CLEAN))}


@cache
def expected_sweep(folder, spec, method, over):
    theirs = hooked(folder)
    clean = theirs.lead(CLEAN, A, B)
    values = dict(theirs.seen)
    ids = CORRUPT if method == "patch" else CLEAN
    start = theirs.lead(ids, A, B)
    cells = {}
    for cell, (tap, index) in places(spec, over).items():
        mean = values[tap][1:].mean(0).expand_as(values[tap])
        new = {"patch": values[tap], "mean": mean, "zero": 0}[method]
        change = theirs.lead(ids, A, B, {tap: put(index, new)}) - start
        cells[cell] = change / (clean - start) if method == "patch" else change
    return cells


@pytest.mark.parametrize(
    ("method", "over"),
    [("patch", "heads"), ("patch", "residual"), ("zero", "heads"), ("mean", "blocks")],
)
def test_a_sweep_gives_what_hooks_give(variant, ours, method, over):
    expected = expected_sweep(variant, ours.info.spec, method, over)
    corrupt = CORRUPT if method == "patch" else None
    *_, sweep = Inspector(ours, CLEAN).sweep(method, over, A, B, corrupt=corrupt)
    assert {cell: sweep.values[cell] for cell in expected} == pytest.approx(expected, abs=2e-3)
    assert np.isfinite(sweep.values).sum() == sweep.done == len(expected)
    assert max(map(abs, expected.values())) > 0.05


def test_pushes_and_their_sources_are_what_hooks_give(variant, ours):
    theirs, spec = hooked(variant), ours.info.spec
    lead = theirs.lead(CLEAN, A, B)
    seen = {name: rows[-1] for name, rows in theirs.seen.items()}
    final = seen[f"{len(spec.layers) - 1}.residual"]
    expected = {}
    sources = np.zeros(len(CLEAN))
    for n in range(len(spec.layers)):
        expected[f"{n}.mlp"] = theirs.push(seen[f"{n}.mlp"], final, A, B)
        if n not in spec.attention_layers:
            expected[f"{n}.attention"] = theirs.push(seen[f"{n}.attention"], final, A, B)
            continue
        for head in range(spec.heads):
            alone = put(head_columns(spec, n, head), seen[f"{n}.mixed"])
            written = theirs.written(n, alone(torch.zeros_like(seen[f"{n}.mixed"])))
            expected[f"{n}.{head}"] = theirs.push(written, final, A, B)
        for position in range(len(CLEAN)):  # the same weights, over one token's values alone
            theirs.logits(CLEAN, {f"{n}.values": put(torch.arange(len(CLEAN)) != position, 0)})
            written = theirs.written(n, theirs.seen[f"{n}.mixed"][-1])
            sources[position] += theirs.push(written, final, A, B)
    why = Inspector(ours, CLEAN).why(A, B)
    assert {part: why.pushes.parts[part] for part in expected} == pytest.approx(expected, abs=1e-3)
    assert why.pushes.lead == pytest.approx(lead, abs=1e-3)
    np.testing.assert_allclose(why.sources, sources, atol=1e-3)


def test_an_edited_model_gives_what_hooks_give_and_still_adds_up(variant, ours):
    theirs, spec = hooked(variant), ours.info.spec
    layer = max(spec.attention_layers)
    vector = ours.steering_vector("the cat", "a dog ran", layers=[1, 2])
    changes = {
        f"{n}.residual": lambda rows, added=added: rows - 1.5 * torch.from_numpy(added)
        for n, added in vector.directions.items()
    }
    changes[f"{layer}.mixed"] = put((EVERY, head_columns(spec, layer, 1)), 0)
    changes["0.mlp"] = put(EVERY, 0)
    changes[f"{layer}.attention"] = lambda rows: rows * 2
    edits = {"off": [f"{layer}.1", "0.MLP"], "scale": {f"{layer}.attention": 2}}
    edited = ours.edited(steer=vector, steer_strength=-1.5, **edits)
    expected = theirs.logits(CLEAN, changes)
    np.testing.assert_allclose(tiny.all_logits(edited, CLEAN), expected, atol=1e-3)
    why = Inspector(edited, CLEAN).why(A, B)
    assert why.pushes.lead == pytest.approx((expected[-1, A] - expected[-1, B]).item(), abs=1e-3)
    assert why.sources.sum() == pytest.approx(np.nansum(why.pushes.heads), abs=1e-3)
    assert (why.pushes.parts[f"{layer}.1"], why.pushes.parts["0.mlp"]) == (0, 0)


def test_the_lens_at_every_position_is_the_head_on_each_stream(variant, ours):
    theirs = hooked(variant)
    theirs.logits(CLEAN)
    streams = torch.stack([theirs.seen[f"{n}.residual"] for n in range(len(theirs.layers))])
    with torch.no_grad():
        expected = theirs.model.lm_head(theirs.norm(streams))[..., : tiny.VOCABULARY]
    inspector = Inspector(ours, CLEAN)
    pair = inspector.lens(A, B, last=99)
    np.testing.assert_allclose(pair.leads, expected[..., A] - expected[..., B], atol=1e-3)
    assert np.array_equal(pair.top_ids[..., 0], expected.argmax(-1))
    following = inspector.lens(last=3)
    assert following.target_ids.tolist() == [*CLEAN[-2:], expected[-1, -1].argmax()]
    logprobs = expected[:, -3].log_softmax(-1)[:, CLEAN[-2]]
    np.testing.assert_allclose(following.logprobs[:, 0], logprobs, atol=1e-3)


def test_hiding_each_token_and_links_are_what_masks_and_weights_give(model, folder):
    theirs, inspector = hooked(folder), Inspector(model, CLEAN)
    lead = theirs.lead(CLEAN, A, B)
    expected = []
    for position in range(len(CLEAN) - 1):
        visible = torch.ones(len(CLEAN), len(CLEAN)).tril()
        visible[position + 1 :, position] = 0
        expected.append(theirs.lead(CLEAN, A, B, attention_mask=visible.log()[None, None]) - lead)
    np.testing.assert_allclose(inspector.ablate(A, B, over="tokens").values, expected, atol=1e-3)
    with torch.no_grad():
        weights = theirs.model(torch.tensor([CLEAN]), output_attentions=True).attentions
    np.testing.assert_allclose(inspector.links(5), torch.cat(weights)[:, :, 5, :6], atol=1e-4)
    np.testing.assert_allclose(inspector.attention("2.3"), weights[2][0, 3], atol=1e-4)
    assert head_profiles(model).shape == (4, 6, 4)


@pytest.mark.parametrize(
    ("name", "precision"),
    [("llama", "q8"), ("qwen3.5", "exact"), ("gemma4", "exact"), ("phi3", "exact")],
)
def test_a_sweep_of_a_long_text_has_the_bits_of_whole_runs(checkpoints, name, precision):
    """It skips layers and tokens, and reuses keys and values, none of which may show."""
    model = load(checkpoints(name), precision=precision, draft="off")
    ids, last = tiny.random_ids(260), 135
    before = Inspector(model, ids).logits()
    inspector = Inspector(model, ids)
    blocks = inspector.ablate(A, B, over="blocks", last=last)
    stream = inspector.ablate(A, B, over="residual", last=3)

    def change(tap, positions):
        logits = model.new_cache([Edit.replacing(tap, 0, positions)]).logits(ids)
        return np.float32(float(logits[A] - logits[B]) - blocks.lead)

    for layer in range(len(model.info.spec.layers)):
        assert blocks.values[layer, 0] == change(f"{layer}.attention", range(260 - last, 260))
        assert stream.values[layer, 1] == change(f"{layer}.residual", [258])
    why = inspector.why(A, B)
    assert why.sources.sum() == pytest.approx(np.nansum(why.pushes.heads), abs=0.01)
    assert np.array_equal(model.cache.logits([*ids, 5]), model.new_cache().logits([*ids, 5]))
    assert np.array_equal(inspector.logits(), before)


def test_a_sweep_fills_in_and_can_be_left(model):
    maps = list(islice(Inspector(model, CLEAN).sweep("zero", "heads", A, B), 3))
    assert [int(np.isfinite(sweep.values).sum()) for sweep in maps] == [0, 6, 12]
    assert np.isnan(maps[-1].values[:2]).all()  # the last layers come first


def test_two_models_differ_by_what_their_references_do(model, folder, checkpoints):
    ids = tiny.random_ids(120)
    other = checkpoints("qwen3")
    first, second = (tiny.reference_logprobs(tiny.reference(f), ids)[:-1] for f in (folder, other))
    found = compare(model, load(other), ids)
    expected = (np.exp(first) * (first - second)).sum(-1)
    np.testing.assert_allclose(found.divergence, expected, atol=1e-3)
    np.testing.assert_allclose(found.logprobs[1], second[range(119), ids[1:]], atol=1e-3)
    assert found.largest_first()[0] == expected.argmax()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda i: i.patch(CLEAN[:-1], A, B), "has 9 tokens and the corrupt one 8"),
        (lambda i: i.patch(CLEAN, A, B), "are the same"),
        (lambda i: i.pushes(" zebra"), "is not one token but #"),
        (lambda i: i.pushes(""), "has no token"),
        (lambda i: i.why(A, f"#{A}"), "against itself"),
        (lambda i: i.why(-1), "from 0 to 399"),
        (lambda i: i.ablate(over="tokens", mean=True), "no 'mean' sweep over 'tokens'"),
        (lambda i: i.ablate(last=0), "from 1 to 1,024 tokens"),
        (lambda i: i.attention(2.1), "as text"),
        (lambda i: i.attention("2.9"), "no head 9"),
        (lambda i: i.links(9), "from 0 to 8"),
        (lambda i: i.values("2.nope"), "no tap"),
        (lambda i: compare(i.model, i.model, CLEAN), "Both sides are the same"),
    ],
)
def test_bad_input_names_its_cause(model, call, message):
    with pytest.raises(UsageError, match=message):
        call(Inspector(model, CLEAN))
