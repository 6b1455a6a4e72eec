"""Everything that happened to one token in one pass, and what can be worked out from it."""

from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np

from glasschat.engine.api import Model
from glasschat.engine.backends.base import LOGITS, Pass
from glasschat.engine.backends.lookup import embed, read_vector
from glasschat.engine.inspection.attention import check_range, softmax
from glasschat.engine.inspection.results import Contribution, Glimpse, LensLayer, Subject, Walk
from glasschat.engine.model.decoder import read_out
from glasschat.engine.sampling.report import describe
from glasschat.engine.sampling.sampler import whole_pool
from glasschat.weights.common.progress import Reporter, ignore_progress
from glasschat.weights.tensors import Floats, widen

QUERY_SIDE = ("queries", "rotated_queries", "mixed")
KEY_SIDE = ("keys", "values")
WHOLE = ("normed", "projected", "attention", "attended", "neurons", "mlp", "residual")
GLIMPSED = 12
_MEAN_HEAD_ROWS: WeakKeyDictionary[Model, Floats] = WeakKeyDictionary()


def _mean_head_row(model: Model) -> Floats:
    """The direction of the mean logit. Rows that only pad the vocabulary are no tokens."""
    if model not in _MEAN_HEAD_ROWS:
        total = np.zeros(model.checkpoint.spec.width)
        left = model.tokenizer.size
        for _, band in model.checkpoint.tensors["head.weight"].bands():
            rows = widen(band)[:left]
            total += rows.sum(0, dtype=np.float64)
            left -= len(rows)
        _MEAN_HEAD_ROWS[model] = (total / model.tokenizer.size).astype(np.float32)
    return _MEAN_HEAD_ROWS[model]


def _glimpse(vector: Floats) -> Glimpse:
    return Glimpse(
        len(vector), tuple(vector[:GLIMPSED].tolist()), float(np.sqrt(np.mean(vector**2)))
    )


class Trace:
    def __init__(self, model: Model, subject: Subject, report: Reporter = ignore_progress) -> None:
        self._model, self._spec, ids = model, model.checkpoint.spec, list(subject.ids)
        self._layers, self._ids = range(len(self._spec.layers)), ids
        kinds = (*QUERY_SIDE, *KEY_SIDE, *WHOLE, "scores")
        taps = model.runner.taps.names & {f"{n}.{kind}" for n in self._layers for kind in kinds}
        (result,) = model.cache.passes(model.checked(ids), len(ids) - 1, report, taps)
        self._values = {name: rows[0] for name, rows in result.items()}
        self._embedding = embed(model.checkpoint, ids[-1:], len(ids) - 1)[0]
        self._pool = whole_pool(self._values[LOGITS], model.tokenizer)
        self.target = int(self._pool.scores.argmax()) if subject.target is None else subject.target

    @cached_property
    def _weights(self) -> Floats:
        return np.stack([softmax(self._values[f"{n}.scores"]) for n in self._layers])

    def attention(self, layer: int | None, head: int | None) -> list[float]:
        """How much the token attends to each position. None stands for the mean."""
        check_range(self._spec, layer, head)
        chosen = self._weights if layer is None else self._weights[layer : layer + 1]
        chosen = chosen if head is None else chosen[:, head : head + 1]
        return list(chosen.mean((0, 1)).tolist())

    def lens(self, top: int = 10) -> list[LensLayer]:
        """What the model would predict if it stopped after each layer."""
        backend, tokenizer = self._model.backend, self._model.tokenizer
        residuals = np.stack([self._values[f"{n}.residual"] for n in self._layers])
        logits = backend.run(Pass.stateless(residuals, program=read_out))[LOGITS]
        steps = (
            describe(whole_pool(row, tokenizer), self.target, top, tokenizer) for row in logits
        )
        return [LensLayer(n, step.top, step.chosen) for n, step in enumerate(steps)]

    def _through_norm(self, direction: Floats, name: str, x: Floats) -> Floats:
        """With its scale held fixed a norm is linear, so a direction can go back through it."""
        direction = direction * read_vector(self._model.checkpoint, f"{name}.weight")
        if self._spec.norm == "layer":
            direction, x = direction - direction.mean(), x - x.mean()
        return direction / np.float32(np.sqrt(np.mean(x**2) + self._spec.norm_epsilon))

    def contributions(self) -> list[Contribution]:
        """Shares of the target's logit less the mean logit, before any soft cap.

        Softmax ignores what moves every logit alike, so that is no push.
        """
        values, tensors = self._values, self._model.checkpoint.tensors

        def bias(name: str, along: Floats) -> float:
            return (
                float(tensors[f"{name}.bias"].floats() @ along) if f"{name}.bias" in tensors else 0
            )

        row = tensors["head.weight"].take([self.target])[0] - _mean_head_row(self._model)
        direction = self._through_norm(row, "final_norm", values[f"{self._layers[-1]}.residual"])
        parts = [Contribution("embedding", None, None, float(self._embedding @ direction))]
        biases, rounding = bias("final_norm", row), 0.0
        for n in self._layers:
            inner = direction
            if self._spec.output_norms:
                inner = self._through_norm(
                    inner, f"{n}.attention_out_norm", values[f"{n}.projected"]
                )
            reach = np.einsum("i,ij", inner, tensors[f"{n}.attention_out.weight"].floats())
            heads = (values[f"{n}.mixed"] * reach).reshape(self._spec.heads, -1).sum(1).tolist()
            parts += [Contribution("head", n, head, amount) for head, amount in enumerate(heads)]
            parts.append(
                Contribution("feed-forward", n, None, float(values[f"{n}.mlp"] @ direction))
            )
            biases += (own := bias(f"{n}.attention_out", inner))
            rounding += float(values[f"{n}.attention"] @ direction) - sum(heads) - own
        if biases:
            parts.append(Contribution("biases", None, None, biases))
        if self._model.info.precision != "exact":
            if not self._spec.logit_cap:  # then the head's own rounding can be told too
                logits = values[LOGITS][: self._model.tokenizer.size]
                centred = float(logits[self.target] - logits.mean(dtype=np.float64))
                rounding = centred - sum(part.amount for part in parts)
            parts.append(Contribution("rounding", None, None, rounding))
        return parts

    def walk(self, layer: int, head: int) -> Walk:
        spec, checkpoint, last = self._spec, self._model.checkpoint, self._layers[-1]
        check_range(spec, layer, head)
        vectors = {
            "embedding": checkpoint.tensors["embedding.weight"].take(self._ids[-1:])[0],
            "input": self._embedding,
            "final": self._values[f"{last}.residual"],
        }
        if spec.learned_positions:
            vectors["position"] = checkpoint.tensors["positions.weight"].take([len(self._ids) - 1])[
                0
            ]
        mixer = spec.attention_layers[layer]
        own_head = dict.fromkeys(QUERY_SIDE, head) | dict.fromkeys(
            KEY_SIDE, head * mixer.kv_heads // mixer.heads
        )
        for kind in (*own_head, *WHOLE):
            if (vector := self._values.get(f"{layer}.{kind}")) is not None:
                vectors[kind] = (
                    vector.reshape(-1, mixer.head_width)[own_head[kind]]
                    if kind in own_head
                    else vector
                )
        top = describe(self._pool, self.target, 8, self._model.tokenizer).top
        return Walk(
            {name: _glimpse(vector) for name, vector in vectors.items()},
            tuple(self._values[f"{layer}.scores"][head].tolist()),
            tuple(self.attention(layer, head)),
            tuple(float(self._pool.scores[candidate.id]) for candidate in top),
            top,
        )
