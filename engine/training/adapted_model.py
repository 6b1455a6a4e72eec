"""A frozen model with a LoRA on it: the loss of examples, its gradient, and what it writes."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from glasschat.engine.backends.base import Pass, Span
from glasschat.engine.backends.eager.backend import load_tensors
from glasschat.engine.backends.eager.key_values import TorchKeyValues
from glasschat.engine.backends.lookup import embed, embed_for_layers
from glasschat.engine.model.decoder import forward, read_out
from glasschat.engine.state.recurrent import RecurrentLayout, RecurrentState
from glasschat.engine.text.tokenizer import Tokenizer
from glasschat.engine.training.examples import Example
from glasschat.engine.training.frozen import storage_type
from glasschat.engine.training.lora import Lora, LoraOperations
from glasschat.weights.checkpoint import Checkpoint
from glasschat.weights.common.progress import Reporter

PASS_TOKENS = 512  # more would take more memory, and be no quicker
LOGITS_AT_ONCE = 1 << 24


def passes(examples: Sequence[Example]) -> Iterator[list[Example]]:
    """Examples that share a pass. One is never cut: if it is long, it has a pass to itself."""
    packed: list[Example] = []
    for example in examples:
        if packed and sum(len(each.ids) for each in (*packed, example)) > PASS_TOKENS:
            yield packed
            packed = []
        packed.append(example)
    yield packed


def _cross_entropy(logits: Tensor, targets: Tensor) -> float:
    """Its sum. The gradient, softmax less one at the target, goes back at once.

    It is worked out in the logits' own memory, where autograd's would take three times as much.
    """
    chosen = torch.arange(len(targets), device=targets.device), targets
    values = logits.detach()
    values -= values.amax(-1, keepdim=True)
    at_targets = values[chosen]
    sums = values.exp_().sum(-1)
    if logits.requires_grad:
        values /= sums[:, None]
        values[chosen] -= 1
        logits.backward(values)
    return (sums.log() - at_targets).sum().item()


class AdaptedModel:
    def __init__(
        self, checkpoint: Checkpoint, lora: Lora, device: torch.device, report: Reporter
    ) -> None:
        self._checkpoint = checkpoint
        self._spec = checkpoint.spec
        self._lora = lora
        self._device = device
        self._frozen = load_tensors(checkpoint, partial(storage_type, checkpoint), device, report)

    def loss(self, examples: Sequence[Example]) -> float:
        """The mean over learned tokens. Unless gradients are off, the LoRA gets this one's."""
        count = sum(int(example.learned.sum()) for example in examples)
        return sum(self._loss_of_pass(packed, 1 / count) for packed in passes(examples))

    def _loss_of_pass(self, examples: Sequence[Example], share: float) -> float:
        learned = np.concatenate([example.learned[1:] for example in examples])
        following = np.concatenate([example.ids[1:] for example in examples])
        targets = torch.from_numpy(following[learned]).to(self._device, torch.long)
        stream = self._stream([example.ids[:-1].tolist() for example in examples])
        stream = stream[torch.from_numpy(learned)]
        # The logits are the largest values of all. So they are made for a few tokens at a time,
        # and go back only as far as the stream, which then goes back through the layers once.
        detached = stream.detach().requires_grad_(stream.requires_grad)
        height = max(1, LOGITS_AT_ONCE // self._spec.vocab_size)
        total = 0.0
        for first in range(0, len(targets), height):
            rows = slice(first, first + height)
            total += _cross_entropy(self._read_out(detached[rows]), targets[rows])
        if detached.grad is not None:
            stream.backward(detached.grad * share)
        return total * share

    def logits(self, ids: list[int], outputs: int) -> Tensor:
        """Of what follows each of the last `outputs` tokens."""
        return self._read_out(self._stream([ids])[-outputs:])

    def continuation(self, prompt: list[int], most: int, tokenizer: Tokenizer) -> list[int]:
        """The likeliest token each time, up to an end token."""
        key_values = TorchKeyValues()
        state = RecurrentState(torch.zeros(RecurrentLayout(self._spec).size, device=self._device))
        ids = list(prompt)
        stop = min(len(prompt) + most, self._spec.max_context)
        is_long = self._spec.is_long(len(prompt))
        done = 0
        while len(ids) < stop:
            positions = range(done, len(ids))
            states = [state] * (len(positions) + 1)
            span = Span(positions, 1, key_values, states, long_context=is_long)
            logits, _ = self._run(ids[done:], [span])
            token = int(logits[0, : tokenizer.size].argmax())
            if token in tokenizer.end_ids:
                break
            done = len(ids)
            ids.append(token)
        return ids[len(prompt) :]

    def _stream(self, texts: Sequence[list[int]]) -> Tensor:
        """The residual stream after the last layer. The texts lie end to end, with no padding."""
        spans = [
            Span(range(len(ids)), 0, long_context=self._spec.is_long(len(ids))) for ids in texts
        ]
        return self._run([token for ids in texts for token in ids], spans)[1]

    def _run(self, ids: list[int], spans: Sequence[Span]) -> tuple[Tensor, Tensor]:
        """The logits that the spans ask for, and the last residual stream of all tokens."""
        positions = [position for span in spans for position in span.positions]
        embeddings = embed(self._checkpoint, ids, positions)
        last = f"{len(self._spec.layers) - 1}.residual"
        work = Pass(embeddings, spans, embed_for_layers(self._checkpoint, ids), frozenset({last}))
        ops = LoraOperations(self._spec, self._frozen, self._lora, work)
        logits = forward(ops, self._spec, torch.from_numpy(embeddings).to(self._device))
        return logits, ops.tapped[last]

    def _read_out(self, stream: Tensor) -> Tensor:
        work = Pass.stateless(np.empty((len(stream), 0), np.float32))
        ops = LoraOperations(self._spec, self._frozen, self._lora, work)
        return read_out(ops, self._spec, stream)
