"""The inspector's numbers, for every family, backend and precision."""

import numpy as np
import pytest
import torch

from glasschat.engine import UsageError, load
from glasschat.engine.inspection import embeddings
from glasschat.engine.inspection.attention import attention_matrix, profile_heads
from glasschat.engine.inspection.experiments import what_if
from glasschat.engine.inspection.results import Subject
from glasschat.engine.inspection.trace import Trace
from glasschat.engine.steps import Token
from glasschat.tui.drawing.canvas import Canvas
from glasschat.tui.drawing.palette import Palette
from glasschat.tui.drawing.walk import stop_lines
from glasschat.tui.drawing.walk_text import STOPS, Journey
from tests.support import tiny

IDS = tiny.random_ids(140)
ENGINES = [{"backend": "cpu"}, {"backend": "torch"}, {"precision": "q8"}]


@pytest.mark.parametrize("variant", tiny.VARIANTS)
@pytest.mark.parametrize("engine", ENGINES, ids=str)
@torch.no_grad()
def test_every_family_can_be_inspected(checkpoints, variant, engine):
    model, exact = load(checkpoints(variant), **engine), "backend" in engine
    output = tiny.reference(checkpoints(variant))(torch.tensor([IDS]), output_attentions=True)
    np.testing.assert_allclose(
        attention_matrix(model, IDS, 2, 3), output.attentions[2][0, 3], atol=1e-4 if exact else 0.25
    )
    trace, spec = Trace(model, Subject(tuple(IDS), 9)), model.info.spec
    assert trace.lens()[-1].target.logprob == pytest.approx(
        tiny.log_softmax(model.cache.logits(IDS))[9], abs=1e-4
    )
    logits = output.logits[0, -1, : tiny.VOCABULARY]
    if spec.logit_cap:
        logits = spec.logit_cap * torch.atanh(logits / spec.logit_cap)
    total = sum(part.amount for part in trace.contributions())
    assert total == pytest.approx((logits[9] - logits.mean()).item(), abs=1e-3 if exact else 0.4)
    if not spec.logit_cap:
        own = model.cache.logits(IDS)[: tiny.VOCABULARY]
        assert total == pytest.approx(own[9] - own.mean(), abs=1e-3)
    journey = Journey(
        trace.walk(0, 5), spec, [Token(i, b"x") for i in IDS], len(IDS) - 1, 0, 5, None
    )
    told = " ".join(
        line.plain
        for n in range(len(STOPS))
        for line in stop_lines(journey, n, Canvas(100, 40, Palette()))
    )
    assert ("learned vector for each position" in told) == (variant == "gpt2")
    assert ("GELU" in told) == variant.startswith(("gpt2", "neox", "gemma"))


@pytest.mark.parametrize("engine", ENGINES, ids=str)
def test_inspecting_between_steps_changes_no_reply_and_costs_no_cache(folder, engine):
    model = load(folder, draft="off", **engine)
    settings = {"seed": 2, "max_tokens": 12, "ban": "<|im_end|>"}
    expected = list(model.generate("the cat sat", cache=model.new_cache(), **settings))
    generation, steps = model.generate("the cat sat", **settings), []
    for step in generation:
        steps.append(step)
        ids = list(model.cache.ids)
        Trace(model, Subject(tuple(ids[:2]))).lens()
        what_if(model, ids, heads=[(0, 1)], layers=[2], hidden=[0])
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
    assert what_if(model, IDS, heads=[], layers=[], hidden=[]).movers == ()
    shift = what_if(model, IDS, heads=[(1, 2)], layers=[2], hidden=[137])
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
