"""The torch backend's mixers against their definitions, in float64."""

from types import SimpleNamespace

import pytest
import torch
from torch.nn import functional

from glasschat.engine.backends.base import Span
from glasschat.engine.backends.eager import attention, recurrence
from glasschat.engine.state.recurrent import RecurrentState

HEADS = 2
WIDTH = 4
DELTA_NET = SimpleNamespace(key_heads=HEADS, value_heads=HEADS, key_head_width=WIDTH, tiled=False)
PLACE = slice(0, HEADS * WIDTH * WIDTH)
TOKENS = 2 * recurrence.CHUNK + 9
# At the fastest, some decays are zero in float32.
every_fading = pytest.mark.parametrize("fading", [0.01, 1, 300])


def random_inputs(fading):
    """Queries, keys, values, the logarithm of the decay, and strength."""
    torch.manual_seed(0)
    queries, keys, values = torch.randn(3, TOKENS, HEADS, WIDTH)
    rates, strength = torch.rand(2, TOKENS, HEADS)
    return [queries, functional.normalize(keys, dim=-1), values, -fading * rates**4, strength]


def token_by_token(inputs):
    state = torch.zeros(HEADS, WIDTH, WIDTH).double()
    recalled, states = [], []
    for query, key, value, log_decay, strength in zip(*(x.double() for x in inputs), strict=True):
        state = state * log_decay.exp()[:, None, None]
        error = value - torch.einsum("hk,hkv->hv", key, state)
        state = state + torch.einsum("h,hk,hv->hkv", strength, key, error)
        recalled.append(torch.einsum("hk,hkv->hv", query, state).flatten())
        states.append(state.flatten().float())
    return torch.stack(recalled).float(), states


def in_chunks(inputs, states=()):
    queries, keys, values, log_decay, strength = (x.flatten(1) for x in inputs)
    span = Span(range(TOKENS), 0, recurrent_states=states)
    return recurrence.delta_rule(
        DELTA_NET, [queries, keys, values, log_decay.exp(), strength], span, PLACE
    )


@every_fading
def test_the_delta_rule_and_its_snapshots(fading):
    inputs = random_inputs(fading)
    expected, expected_states = token_by_token(inputs)
    lengths = (0, 1, 50, recurrence.CHUNK + 1, TOKENS)
    kept = {length: RecurrentState(torch.zeros(PLACE.stop)) for length in lengths}
    states = [kept[min(n for n in lengths if n >= length)] for length in range(TOKENS + 1)]
    torch.testing.assert_close(in_chunks(inputs, states), expected)
    for length in lengths[1:]:
        torch.testing.assert_close(kept[length].memory, expected_states[length - 1])


@every_fading
def test_the_delta_rules_gradients(fading):
    inputs = [x.requires_grad_() for x in random_inputs(fading)]
    results = in_chunks(inputs), token_by_token(inputs)[0]
    actual, expected = (torch.autograd.grad(result.square().sum(), inputs) for result in results)
    for ours, theirs in zip(actual, expected, strict=True):
        assert (ours - theirs).norm() < 1e-4 * theirs.norm()


def test_large_scores_are_not_rounded_to_bfloat16():
    torch.manual_seed(0)
    queries = (torch.randn(4, 3, 16) + 20).bfloat16()
    keys = (torch.randn(2, 5, 16) + 20).bfloat16()
    mixer = SimpleNamespace(scale=0.25, cap=None)
    scores = attention.attention_scores(mixer, queries, keys, torch.ones(3, 5, dtype=torch.bool))
    expected = queries.double() @ keys.double().repeat_interleave(2, 0).mT / 4
    torch.testing.assert_close(scores, expected.float())
