"""Real weights against `transformers`. These download their models, and never skip."""

import inspect
import textwrap

import numpy as np
import pytest
import torch
from transformers import AutoTokenizer

from glasschat.engine import Inspector, Message, load
from glasschat.engine.guessing.repeats import Repeats
from glasschat.engine.inspection import embeddings
from glasschat.engine.inspection.attention import attention_matrix, profile_heads
from glasschat.engine.inspection.trace import Trace
from tests.support import tiny
from tests.support.guessing import clock_by_passes, only_the_draft_guesses
from tests.support.hooks import Hooked, head_columns, put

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


@pytest.fixture(scope="module")
def their_reply(real):
    """The prompt's ids, the same with the greedy reply, and the odds of each of its tokens."""
    name, theirs, tokenizer = real
    ids = (
        tokenizer.apply_chat_template(CHAT, add_generation_prompt=True)["input_ids"]
        if name == tiny.SMOL
        else tokenizer.encode(TEXT)
    )
    whole = theirs.generate(torch.tensor([ids]), do_sample=False, max_new_tokens=64)[0].tolist()
    return ids, whole, tiny.reference_logprobs(theirs, whole, len(tokenizer))[len(ids) - 1 :]


def test_ids_greedy_reply_and_logprobs_match(real, ours, their_reply):
    name, _, tokenizer = real
    ids, expected, logprobs = their_reply
    generation = ours.generate(CHAT if name == tiny.SMOL else TEXT, temperature=0, max_tokens=64)
    steps = list(generation)
    assert generation.prompt_ids == ids
    assert len(steps) == 64
    assert [step.id for step in steps] == expected[len(ids) :]
    assert generation.text == tokenizer.decode(
        expected[len(ids) :], clean_up_tokenization_spaces=False
    )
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
    trace, body = Trace(ours, ids), theirs.base_model
    final_norm = next(
        getattr(body, n) for n in ("norm", "ln_f", "final_layer_norm") if hasattr(body, n)
    )
    # Pythia's scores run into the thousands, where float32 itself is that coarse.
    tolerance = 0.01 if name == tiny.PYTHIA else 0.001
    lens = Inspector(ours, ids).lens()
    for layer, weights in enumerate(output.attentions):
        np.testing.assert_allclose(
            attention_matrix(ours, ids, layer, 2), weights[0, 2], atol=tolerance
        )
        np.testing.assert_allclose(
            trace.attention(layer, None), weights[0, :, -1].mean(0), atol=tolerance
        )
        state = output.hidden_states[layer + 1][0, -1]
        state = (
            state if layer == len(lens.ranks) - 1 else final_norm(state)
        )  # the last is normed already
        odds = theirs.get_output_embeddings()(state)[: len(tokenizer)].softmax(0)
        top = lens.top_ids[layer, 0]
        assert top[0] == odds.argmax()
        np.testing.assert_allclose(np.exp(lens.top_logprobs[layer, 0]), odds[top], atol=tolerance)
    step = ours.generate(TEXT, top=10).peek()
    assert lens.top_ids[-1, 0].tolist() == [c.id for c in step.top]
    assert lens.top_logprobs[-1, 0].tolist() == pytest.approx(
        [c.logprob for c in step.top], abs=1e-3
    )
    total = trace.pushes(None, None).lead
    logits = output.logits[0, -1, : len(tokenizer)].double()
    assert total == pytest.approx((logits.max() - logits.mean()).item(), abs=0.005)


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
    pushes = dict(np.ndenumerate(Inspector(gpt2, ids).pushes(mary).heads))
    assert pushes == pytest.approx(expected, abs=0.002)
    leaders = sorted(pushes, key=lambda head: -abs(pushes[head]))[:4]
    assert leaders == [(10, 7), (9, 6), (11, 10), (9, 9)]
    assert [pushes[head] for head in leaders] == pytest.approx([-2.01, 1.67, -1.65, 1.39], abs=0.01)


@pytest.mark.parametrize("backend", ["cpu", "torch"])
def test_why_mary_and_not_john(backend):
    gpt2, theirs = load(tiny.GPT2, backend=backend, special=True), Hooked(tiny.GPT2)
    text = "When Mary and John went to the store, John gave a drink to"
    corrupt = text.replace("John gave", "Mary gave")
    inspector = Inspector(gpt2, text)
    pair = gpt2.tokenizer.encode(" Mary John")
    lead = theirs.lead(inspector.ids, *pair)
    clean = dict(theirs.seen)
    pushes = inspector.pushes(" Mary", " John")
    assert [pushes.lead, lead] == pytest.approx([2.006, 2.006], abs=0.001)
    for (layer, head), push in {(9, 6): 1.16, (10, 7): -1.03, (10, 0): 0.72}.items():
        mixed = clean[f"{layer}.mixed"][-1]
        alone = put(head_columns(gpt2.info.spec, layer, head), mixed)(torch.zeros(768))
        hooked = theirs.push(theirs.written(layer, alone), clean["11.residual"][-1], *pair)
        assert [pushes.heads[layer, head], hooked] == pytest.approx([push, push], abs=0.005)
    recovered = inspector.patch(corrupt, " Mary", " John").values
    start = theirs.lead(gpt2.document(corrupt), *pair)
    for (layer, head), share in {(8, 10): 0.31, (10, 7): -0.21}.items():
        tap, columns = f"{layer}.mixed", head_columns(gpt2.info.spec, layer, head)
        patched = theirs.lead(gpt2.document(corrupt), *pair, {tap: put((..., columns), clean[tap])})
        hooked = (patched - start) / (lead - start)
        assert [recovered[layer, head], hooked] == pytest.approx([share, share], abs=0.005)
    mary = Inspector(gpt2, f"<|endoftext|>{text}").why().pushes.pair.target
    assert (mary.text, np.exp(mary.logprob)) == (" Mary", pytest.approx(0.677, abs=0.001))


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
