"""The inspector's numbers, for every family, backend and precision."""

import numpy as np
import pytest
import torch

from glasschat.engine import Inspector, UsageError, load
from glasschat.engine.inspection import embeddings
from glasschat.engine.inspection.attention import attention_matrix, profile_heads
from glasschat.engine.inspection.experiments import what_if
from glasschat.engine.inspection.experts import experts_used
from glasschat.engine.inspection.trace import Trace
from glasschat.engine.parts import Part
from glasschat.engine.steps import Token
from glasschat.tui.drawing.canvas import Canvas
from glasschat.tui.drawing.internals.heads import head_map
from glasschat.tui.drawing.internals.model import model_lines
from glasschat.tui.drawing.palette import Palette
from glasschat.tui.drawing.walk.journey import Journey
from glasschat.tui.drawing.walk.page import stop_lines
from glasschat.tui.drawing.walk.stops import STOPS
from tests.support import tiny

IDS = tiny.random_ids(140)
ENGINES = [{"backend": "cpu"}, {"backend": "torch"}, {"precision": "q8"}]


def reference_attention(folder):
    """By layer: [head, query, key]. Hooks, since not every family reports them."""
    reference = tiny.reference(folder)
    weights = {}
    for name, module in reference.named_modules():
        if type(module).__name__.endswith("Attention"):
            layer = int(name.split(".")[-2])
            module.register_forward_hook(lambda m, i, out, n=layer: weights.update({n: out[1][0]}))
    return reference(torch.tensor([IDS]), output_attentions=True), weights


@pytest.mark.parametrize(
    ("variant", "engine"),
    [(variant, ENGINES[0]) for variant in tiny.VARIANTS]
    + [(v, engine) for v in ("gpt2", "gemma2", "granite4", "olmo2") for engine in ENGINES[1:]]
    + [(v, ENGINES[1]) for v in ("qwen3.5-moe", "gemma4", "gpt-oss", "lfm2")],
    ids=str,
)
@torch.no_grad()
def test_every_family_can_be_inspected(checkpoints, variant, engine):
    model, exact = load(checkpoints(variant), **engine), "backend" in engine
    output, weights = reference_attention(checkpoints(variant))
    assert weights.keys() == model.info.spec.attention_layers.keys()
    for layer, head, expected in [
        (max(weights), 3, weights[max(weights)][3]),
        (None, None, torch.stack(list(weights.values())).mean((0, 1))),
    ]:
        actual = attention_matrix(model, IDS, layer, head)
        np.testing.assert_allclose(actual, expected, atol=2e-4 if exact else 0.3)
        row = Trace(model, IDS).attention(layer, head)
        np.testing.assert_allclose(row, actual[-1], atol=1e-4)
    trace, spec = Trace(model, IDS), model.info.spec
    assert Inspector(model, IDS).lens(9).logprobs[-1, 0] == pytest.approx(
        tiny.log_softmax(model.cache.logits(IDS))[9], abs=1e-4
    )
    logits = output.logits[0, -1, : tiny.VOCABULARY]
    if spec.logit_cap:
        logits = spec.logit_cap * torch.atanh(logits / spec.logit_cap)
    why = trace.why(9, None)
    assert why.sources.sum() == pytest.approx(np.nansum(why.pushes.heads), abs=0.01)
    total = trace.pushes(9, None).lead
    assert total == pytest.approx((logits[9] - logits.mean()).item(), abs=1e-3 if exact else 0.4)
    if not spec.logit_cap:
        own = model.cache.logits(IDS)[: tiny.VOCABULARY]
        assert total == pytest.approx(own[9] - own.mean(), abs=1e-3)
    canvas = Canvas(100, 40, Palette())
    tokens = [Token(i, b"x") for i in IDS]
    lines = model_lines(model.info, spec, 9, canvas) + head_map(profile_heads(model), 0, 1, canvas)
    for layer in (0, len(spec.layers) - 1):
        journey = Journey(trace.walk(layer, 3), spec, tokens, len(IDS) - 1, layer, 3, None)
        if work := journey.walk.arithmetic:
            score = journey.walk.scores[work.source]
            assert work.score == pytest.approx(score, abs=1e-4 if exact else 0.02)
        lines += [line for n in range(len(STOPS)) for line in stop_lines(journey, n, canvas)]
    told = " ".join(" ".join(line.plain for line in lines).split())
    assert ("learned vector for each position" in told) == (variant == "gpt2")
    assert ("no attention map" in told) == variant.startswith(("qwen3.5", "lfm2"))
    assert ("learned sink" in told) == (variant == "gpt-oss")
    assert ("no norm here" in told) == variant.startswith("olmo")
    assert ("A router picks" in told) == bool(spec.expert_layers)
    if not spec.expert_layers:
        assert ("GELU" in told) == variant.startswith(("gpt2", "neox", "gemma"))


@pytest.mark.parametrize("backend", ["cpu", "torch"])
@torch.no_grad()
def test_the_experts_used_are_those_of_the_references_routers(checkpoints, backend):
    folder = checkpoints("mixtral")
    output = tiny.reference(folder)(torch.tensor([IDS]), output_router_logits=True)
    used = experts_used(load(folder, backend=backend), IDS, 30)
    for layer, scores in enumerate(output.router_logits):
        actual = np.array([token[layer] for token in used])
        best = scores[30:].topk(actual.shape[1])
        assert np.array_equal(actual[..., 0], best.indices)
        np.testing.assert_allclose(actual[..., 1], best.values.softmax(-1), atol=1e-4)


def test_commands_show_experts_and_say_what_a_model_lacks(cli, checkpoints, folder):
    hybrid = ("the cat sat", "-m", checkpoints("qwen3.5-moe"))
    lines = cli("inspect", "experts", *hybrid, "--layer", 1, "--json").lines
    assert [(line["position"], line["layer"]) for line in lines] == [(0, 1), (1, 1), (2, 1)]
    assert sum(choice["share"] for choice in lines[2]["experts"]) == pytest.approx(1)
    favourite = f"{lines[2]['experts'][0]['expert']} at "
    assert f"Position 2 used {favourite}" in cli("inspect", "experts", *hybrid, "--layer", 1).out
    cells = cli("inspect", "experts", *hybrid).out.splitlines()[2]
    assert f"{lines[2]['experts'][0]['share']:.0%}" in cells
    assert "Layer 9 has no experts" in cli("inspect", "experts", *hybrid, "--layer", 9).err
    assert "has no experts" in cli("inspect", "experts", "the", "-m", folder).err
    assert "Layer 0 is recurrent" in cli("inspect", "attention", *hybrid, "--layer", 0).err


@pytest.mark.parametrize("engine", ENGINES, ids=str)
def test_inspecting_between_steps_changes_no_reply_and_costs_no_cache(folder, engine):
    model = load(folder, draft="off", **engine)
    settings = {"seed": 2, "max_tokens": 12, "ban": "<|im_end|>"}
    expected = list(model.generate("the cat sat", cache=model.new_cache(), **settings))
    generation, steps = model.generate("the cat sat", **settings), []
    for step in generation:
        steps.append(step)
        ids = list(model.cache.ids)
        Inspector(model, ids[:2]).lens()
        Inspector(model, ids).ablate(over="blocks", last=2)
        what_if(model, ids, [Part(0, 1), Part(2, "mlp")], hidden=[0])
        profile_heads(model)
        assert model.cache.ids == ids
    assert steps == expected


@pytest.mark.parametrize("backend", ["cpu", "torch"])
@torch.no_grad()
def test_what_if_equals_surgery_on_the_reference(folder, backend):
    model, reference = load(folder, backend=backend), tiny.reference(folder)
    before = tiny.reference_logprobs(reference, IDS)[-1]
    reference.model.layers[1].self_attn.o_proj.weight[:, 24:36] = 0
    del reference.model.layers[2]
    mask = torch.ones(1, len(IDS))
    mask[0, 137] = 0
    after = (
        reference(torch.tensor([IDS]), attention_mask=mask, use_cache=False)
        .logits[0, -1, : tiny.VOCABULARY]
        .log_softmax(0)
        .numpy()
    )
    assert what_if(model, IDS, [], []).movers == ()
    shift = what_if(model, IDS, [Part(1, 2), Part(2, "attention"), Part(2, "mlp")], hidden=[137])
    assert shift.divergence == pytest.approx(tiny.divergence(before, after), rel=1e-3)
    assert abs(shift.movers[0].after - shift.movers[0].before) == pytest.approx(
        abs(np.exp(after) - np.exp(before)).max(), rel=1e-3
    )


def test_neighbours_are_by_cosine_and_mark_words_of_several_tokens(model, folder):
    table = tiny.reference(folder).model.embed_tokens.weight.detach()[: tiny.VOCABULARY]
    zebra, (cat,) = (model.tokenizer.encode(word) for word in (" zebra", " cat"))
    found = embeddings.neighbours(model.checkpoint, model.tokenizer, "zebra - cat")
    expected = torch.cosine_similarity(table, (table[zebra].mean(0) - table[cat])[None])
    expected[zebra] = -1
    assert [n.id for n in found.nearest] == expected.topk(10).indices.tolist()
    assert [len(word.pieces) for word in found.words] == [len(zebra), 1]
    assert embeddings.word_map(
        model.checkpoint, model.tokenizer, ["cat", "dog", "mat"]
    ).explained == pytest.approx(1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((4, 0), "layer 4. Choose one from 0 to 3"),
        ((0, -1), "from 0 to 5"),
        ((0, 0, (5, 900)), "within 0:140"),
    ],
)
def test_out_of_range_gives_the_range(model, arguments, message):
    with pytest.raises(UsageError, match=message):
        attention_matrix(model, IDS, *arguments)
