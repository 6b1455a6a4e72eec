"""The walk's arithmetic and experiments, against transformers."""

import math

import numpy as np
import pytest
import torch

from glasschat.engine import Inspector, UsageError, load
from tests.support import tiny

IDS = tiny.random_ids(170)  # past phi3's change of angles, and past every sliding window
HEAD = 4
CPU = {"backend": "cpu"}


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    """So that a busy machine changes no count."""
    monkeypatch.setattr("glasschat.engine.inspection.timings.PATIENCE_SECONDS", math.inf)


@torch.no_grad()
def reference_pass(reference, ids, layer, **inputs):
    """The last token's attention weights [head, key], and what its heads gathered [head, width]."""
    (module,) = (
        module
        for name, module in reference.named_modules()
        if type(module).__name__.endswith("Attention") and name.split(".")[-2] == str(layer)
    )
    out = next(getattr(module, n) for n in ("o_proj", "c_proj", "dense") if hasattr(module, n))
    seen = {}
    with (
        module.register_forward_hook(lambda m, i, o: seen.update(weights=o[1][0, :, -1])),
        out.register_forward_pre_hook(lambda m, i: seen.update(gathered=i[0][0, -1])),
    ):
        reference(torch.tensor([ids]), output_attentions=True, use_cache=False, **inputs)
    return seen["weights"].numpy(), seen["gathered"].view(len(seen["weights"]), -1).numpy()


@pytest.mark.parametrize(
    ("variant", "engine"),
    [("granite4", CPU), ("gpt2", CPU), ("granite4", {"precision": "q8"})]
    + [(v, {"backend": "torch"}) for v in ("gemma2", "gemma4", "gpt-oss", "phi3", "ministral3")],
    ids=str,
)
def test_products_sum_to_the_score_and_values_to_the_output(checkpoints, variant, engine):
    model = load(checkpoints(variant), **engine)
    layer, mixer = max(model.info.spec.attention_layers.items())
    walk = Inspector(model, IDS).walk(f"{layer}.{HEAD}")
    work = walk.arithmetic
    exact = "backend" in engine
    score = sum(q * k for q, k in zip(work.query, work.key, strict=True)) * mixer.scale
    assert sum(work.products) * mixer.scale == pytest.approx(score, abs=1e-4)
    score = mixer.cap * math.tanh(score / mixer.cap) if mixer.cap else score
    assert work.source < len(IDS) - 1, "a token's own key would match without being rotated"
    assert work.score == pytest.approx(score, abs=1e-4)
    assert score == pytest.approx(walk.scores[work.source], abs=1e-4 if exact else 0.02)

    weights, gathered = reference_pass(tiny.reference(checkpoints(variant)), IDS, layer)
    sink = 0 if work.sink is None else math.exp(work.sink)
    share = math.exp(score) / (sum(map(math.exp, walk.scores)) + sink)
    assert share == pytest.approx(weights[HEAD, work.source], rel=2e-3 if exact else 0.3)
    np.testing.assert_allclose(work.output, gathered[HEAD], atol=5e-4 if exact else 0.2)


def test_the_listed_values_add_up_and_other_scales_give_the_references_weights(checkpoints):
    folder = checkpoints("gemma2")  # whose cap comes after the scale
    work = Inspector(load(folder, backend="torch"), IDS[:25]).walk(f"0.{HEAD}").arithmetic
    reference = tiny.reference(folder)
    _, gathered = reference_pass(reference, IDS[:25], 0)
    total = np.sum(list(work.weighted_values.values()), axis=0)
    np.testing.assert_allclose(total, gathered[HEAD], atol=1e-4)
    assert sorted(work.weights_by_scale) == pytest.approx([1 / 4, 1 / 3, 1])
    for scale, weights in work.weights_by_scale.items():
        reference.model.layers[0].self_attn.scaling = scale
        expected, _ = reference_pass(reference, IDS[:25], 0)
        np.testing.assert_allclose(weights, expected[HEAD], atol=1e-4)


def test_the_mask_hides_later_tokens_and_those_outside_the_window(tmp_path):
    model = load(tiny.write(tmp_path, "mistral", sliding_window=5), backend="torch")
    inspector = Inspector(model, IDS[:30])
    pairs = inspector.walk("1.2").arithmetic.pairs
    assert pairs.visible == tuple(
        tuple(query - 5 < key <= query for key in pairs.positions) for query in pairs.positions
    )
    assert np.isfinite(pairs.scores).all()
    powers = np.exp(pairs.scores[6]) * pairs.visible[6]
    expected = inspector.attention("1.2")[pairs.positions[6], pairs.positions.start :]
    np.testing.assert_allclose(powers / powers.sum(), expected, atol=1e-4)
    assert inspector.demonstrate("word order").without_positions.change < 1e-5
    assert inspector.demonstrate("attention cost").lengths[0].pairs == 15 + 5 * 123


@pytest.mark.parametrize(
    ("variant", "backend"), [("granite4", "cpu"), ("gpt2", "cpu"), ("gemma2", "torch")]
)
def test_only_positions_tell_a_shuffled_text_apart(checkpoints, variant, backend):
    model = load(checkpoints(variant), backend=backend)
    order = Inspector(model, IDS).demonstrate("word order")
    by_piece = {model.tokenizer.piece(token): token for token in IDS[-8:]}
    written, shuffled = ([by_piece[p] for p in text] for text in (order.written, order.shuffled))
    assert written == IDS[-8:] != shuffled
    assert (sorted(shuffled), shuffled[-1]) == (sorted(written), written[-1])
    assert order.without_positions.change < 1e-5
    assert order.with_positions.change > 0.05

    reference = tiny.reference(checkpoints(variant))
    if variant == "gpt2":
        table = reference.transformer.wpe.weight.data
        table[900] = 0
    # Equal rotations cancel, and GPT-2 has been given a position that adds nothing.
    nowhere = {"position_ids": torch.full((1, 8), 900), "attention_mask": torch.ones(1, 8)}
    for found, inputs in ((order.with_positions, {}), (order.without_positions, nowhere)):
        for ids, vector in ((written, found.written), (shuffled, found.shuffled)):
            _, gathered = reference_pass(reference, ids, 0, **inputs)
            np.testing.assert_allclose(vector, gathered.ravel(), atol=2e-4)


def test_the_encoding_is_the_references(checkpoints):
    learned = Inspector(load(checkpoints("gpt2"), **CPU), IDS).walk().encoding
    table = tiny.reference(checkpoints("gpt2")).transformer.wpe.weight.detach()
    assert learned.positions[-1] == len(IDS) - 1
    for column, values in learned.rows.items():
        np.testing.assert_allclose(values, table[list(learned.positions), column])

    rotary = Inspector(load(checkpoints("phi3"), backend="torch"), IDS).walk().encoding
    turn = tiny.reference(checkpoints("phi3")).model.rotary_emb
    cos, sin = turn(torch.zeros(1), torch.tensor([list(rotary.positions)]))
    for pair, angles in rotary.rows.items():
        expected = torch.complex(cos, sin)[0, :, pair].sgn()
        np.testing.assert_allclose(np.exp(1j * np.array(angles)), expected, atol=1e-4)


@pytest.mark.parametrize(("variant", "backend"), [("qwen3.5", "cpu"), ("llama", "torch")])
def test_measurements_count_their_work_and_leave_the_chats_cache(checkpoints, variant, backend):
    model = load(checkpoints(variant), backend=backend, context=100)
    model.cache.logits(IDS[:90])
    inspector = Inspector(model, IDS[:50])
    inspector.walk()
    state = model.cache.state
    before = model.cache.computed, list(state.ids), dict(state.snapshots)
    inspector.walk("2.1")

    assert inspector.demonstrate("word order").without_positions.change < 1e-5
    run = inspector.demonstrate("all at once")
    assert run.pieces == tuple(map(model.tokenizer.piece, IDS[42:50]))
    assert (run.together.tokens, [timing.tokens for timing in run.in_turn]) == (8, [1] * 8)
    assert run.same_favourite
    counts = [
        (each.length, each.without_cache.tokens, each.with_cache.tokens)
        for each in inspector.demonstrate("cache").lengths
    ]
    assert counts == [(length, length, 1) for length in (16, 32, 64, 100)]
    costs = inspector.demonstrate("attention cost").lengths
    assert [cost[:2] for cost in costs] == [(n, n * (n + 1) // 2) for n in range(12, 100, 12)]

    assert len(Inspector(model, IDS[:99]).demonstrate("continuation").favourites) == 2
    favourites = [each.id for each in inspector.demonstrate("continuation").favourites]
    assert (model.cache.computed, state.ids, state.snapshots) == before
    greedy = model.generate(IDS[:50], preset="unfiltered", temperature=0, max_tokens=10)
    assert favourites == [step.id for step in greedy]
    expected = model.new_cache().logits(IDS[:95])
    np.testing.assert_allclose(model.cache.logits(IDS[:95]), expected, atol=1e-4)


def test_a_slow_model_stops_at_shorter_texts(model, monkeypatch):
    monkeypatch.setattr("glasschat.engine.inspection.timings.PATIENCE_SECONDS", 0)
    inspector = Inspector(model, IDS[:3])
    assert [each.length for each in inspector.demonstrate("cache").lengths] == [16]
    assert [each.length for each in inspector.demonstrate("attention cost").lengths] == [128, 256]
    with pytest.raises(UsageError, match="Choose one of 'word order'"):
        inspector.demonstrate("speed")


def test_an_edit_is_named_only_where_it_acts(model):
    inspector = Inspector(model.edited(off="0.2", scale={"1.mlp": 2}), IDS[:9])
    edited = [set(inspector.walk(head).edited) for head in ("0.2", "0.3", "1.2")]
    assert edited == [{"mixed"}, set(), {"mlp"}]
    gathered = np.reshape(inspector.demonstrate("word order").with_positions.written, (6, -1))
    assert [head for head in range(6) if not gathered[head].any()] == [2]
