"""Real weights against `transformers`. These download their models, and never skip."""

import inspect
import textwrap

import numpy as np
import pytest
import torch
from transformers import AutoTokenizer

from glasschat.engine import Message, load
from glasschat.engine.guessing.repeats import Repeats
from glasschat.engine.inspection import embeddings
from glasschat.engine.inspection.attention import attention_matrix, profile_heads
from glasschat.engine.inspection.results import Subject
from glasschat.engine.inspection.trace import Trace
from tests.support import tiny
from tests.support.guessing import clock_by_passes, only_the_draft_guesses

CHAT = [
    {"role": "user", "content": "Héllo! What is 12 × 12? 🙂"},
    {"role": "assistant", "content": "144."},
    {"role": "user", "content": "Now tell a long story about a lighthouse."},
]
TEXT = "The ball rolled off the blue table, and"


@pytest.fixture(scope="module", params=[tiny.SMOL, tiny.GPT2, tiny.PYTHIA])
def real(request):
    return (
        request.param,
        tiny.reference(request.param),
        AutoTokenizer.from_pretrained(request.param),
    )


@pytest.fixture(scope="module", params=["cpu", "torch"])
def ours(request, real):
    return load(real[0], backend=request.param, device="cpu")


def test_ids_greedy_reply_and_logprobs_match(real, ours):
    name, theirs, tokenizer = real
    chat = name == tiny.SMOL
    ids = (
        tokenizer.apply_chat_template(CHAT, add_generation_prompt=True)["input_ids"]
        if chat
        else tokenizer.encode(TEXT)
    )
    generation = ours.generate(CHAT if chat else TEXT, temperature=0, max_tokens=64)
    steps = list(generation)
    assert generation.prompt_ids == ids
    expected = theirs.generate(torch.tensor([ids]), do_sample=False, max_new_tokens=64)[0].tolist()
    assert len(steps) == 64
    assert [step.id for step in steps] == expected[len(ids) :]
    assert generation.text == tokenizer.decode(
        expected[len(ids) :], clean_up_tokenization_spaces=False
    )
    logprobs = tiny.reference_logprobs(theirs, expected, len(tokenizer))[len(ids) - 1 :]
    errors = [
        abs(c.logprob - row[c.id])
        for step, row in zip(steps, logprobs, strict=False)
        for c in step.top
    ]
    assert max(errors) < 0.01


@torch.no_grad()
def test_attention_lens_and_contributions_match(real, ours):
    name, theirs, tokenizer = real
    ids = tokenizer.encode(TEXT)
    output = theirs(torch.tensor([ids]), output_attentions=True, output_hidden_states=True)
    trace, body = Trace(ours, Subject(tuple(ids))), theirs.base_model
    final_norm = next(
        getattr(body, n) for n in ("norm", "ln_f", "final_layer_norm") if hasattr(body, n)
    )
    # Pythia's scores run into the thousands, where float32 itself is that coarse.
    tolerance = 0.01 if name == tiny.PYTHIA else 0.001
    lens = trace.lens()
    for layer, weights in enumerate(output.attentions):
        np.testing.assert_allclose(
            attention_matrix(ours, ids, layer, 2), weights[0, 2], atol=tolerance
        )
        np.testing.assert_allclose(
            trace.attention(layer, None), weights[0, :, -1].mean(0), atol=tolerance
        )
        state = output.hidden_states[layer + 1][0, -1]
        state = state if layer == len(lens) - 1 else final_norm(state)  # the last is normed already
        odds = theirs.get_output_embeddings()(state)[: len(tokenizer)].softmax(0)
        assert lens[layer].top[0].id == odds.argmax()
        assert all(abs(np.exp(c.logprob) - odds[c.id].item()) < tolerance for c in lens[layer].top)
    step = ours.generate(TEXT, top=10).peek()
    assert [c.id for c in lens[-1].top] == [c.id for c in step.top]
    assert [c.logprob for c in lens[-1].top] == pytest.approx(
        [c.logprob for c in step.top], abs=1e-3
    )
    total = sum(part.amount for part in trace.contributions())
    logits = output.logits[0, -1, : len(tokenizer)].double()
    assert total == pytest.approx((logits[trace.target] - logits.mean()).item(), abs=0.005)


@torch.no_grad()
def test_pushes_find_the_heads_that_name_the_indirect_object():
    gpt2, theirs = load(tiny.GPT2, backend="cpu"), tiny.reference(tiny.GPT2)
    ids = gpt2.document("When Mary and John went to the store, John gave a drink to")
    (mary,) = gpt2.tokenizer.encode(" Mary")
    body, inputs = theirs.transformer, {}
    for module in (body.ln_f, *(block.attn.c_proj for block in body.h)):
        module.register_forward_pre_hook(lambda m, given: inputs.update({m: given[0][0, -1]}))
    theirs(torch.tensor([ids]))
    spread = (inputs[body.ln_f].var(correction=0) + body.ln_f.eps).sqrt()
    expected = {}
    for layer, block in enumerate(body.h):
        mixed, weight = inputs[block.attn.c_proj], block.attn.c_proj.weight
        written = torch.einsum("hd,hdw->hw", mixed.view(12, 64), weight.view(12, 64, -1))
        normed = (written - written.mean(1, keepdim=True)) / spread * body.ln_f.weight
        logits = theirs.lm_head(normed)
        for head, push in enumerate(logits[:, mary] - logits.mean(1)):
            expected[layer, head] = push.item()
    parts = Trace(gpt2, Subject(tuple(ids), mary)).contributions()
    pushes = {(part.layer, part.head): part.amount for part in parts if part.part == "head"}
    assert pushes == pytest.approx(expected, abs=0.002)
    leaders = sorted(pushes, key=lambda head: -abs(pushes[head]))[:4]
    assert leaders == [(10, 7), (9, 6), (11, 10), (9, 9)]
    assert [pushes[head] for head in leaders] == pytest.approx([-2.01, 1.67, -1.65, 1.39], abs=0.01)


def test_gpt2_has_its_well_known_insides():
    gpt2 = load(tiny.GPT2, backend="cpu")
    found = embeddings.neighbours(gpt2.checkpoint, gpt2.tokenizer, "king - man + woman")
    assert found.nearest[0].piece == b" queen"
    assert not {n.piece.strip().lower() for n in found.nearest} & {b"king", b"man", b"woman"}
    heads = profile_heads(gpt2)
    assert [heads[n][h].behaviour for n, h in ((4, 11), (5, 5), (3, 0))] == [
        "previous",
        "induction",
        "duplicate",
    ]
    drift = embeddings.word_drift(
        gpt2, "bank", "We sat on the river bank", "He paid money into the bank"
    )
    assert drift.similarities[0] == pytest.approx(1)
    assert min(drift.similarities) < 0.9


def test_quantised_error_is_within_its_promise(smol):
    """The limits are llama.cpp's Q8_0, and half of its Q4_0, on text of these kinds."""
    texts = [smol.document(text)[:400] for text in (tiny.PROSE, inspect.getsource(textwrap))]
    size = smol.tokenizer.size
    for precision, limit in (("q8", 0.0038), ("q4", 0.10)):
        rounded = load(tiny.SMOL, precision=precision)
        errors = [
            tiny.divergence(
                *(tiny.log_softmax(tiny.all_logits(m, ids), size) for m in (smol, rounded))
            )
            for ids in texts
        ]
        assert 0 < np.mean(errors) < limit


@pytest.mark.parametrize("temperature", [0, 0.9])
def test_a_draft_model_changes_nothing_but_the_passes(temperature, monkeypatch):
    prompt = [Message("user", "List the planets, then list them again in the same order.")]
    plain, drafted = (load(tiny.SMOL, backend="cpu", draft=draft) for draft in ("off", tiny.SMOL))
    spans = clock_by_passes(drafted, monkeypatch)
    only_the_draft_guesses(monkeypatch)
    replies = [
        list(m.generate(prompt, seed=5, temperature=temperature, max_tokens=90))
        for m in (plain, drafted)
    ]
    assert replies[0] == replies[1]
    assert len(spans) < 0.5 * len(replies[1])


def test_common_phrases_save_passes_on_a_text_that_repeats_nothing(smol, monkeypatch):
    prompt = [Message("user", "Why do leaves change colour in autumn?")]
    expected = list(smol.generate(prompt, seed=1, max_tokens=80))
    monkeypatch.setattr(Repeats, "blend", lambda self, matches, usual: usual)
    model = load(tiny.SMOL, backend="cpu")
    spans = clock_by_passes(model, monkeypatch)
    steps = list(model.generate(prompt, seed=1, max_tokens=80))
    assert steps == expected
    assert len(spans) < 0.9 * len(steps)
