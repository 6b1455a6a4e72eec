"""Which parts of the model raised a token's logit, in one pass."""

from collections.abc import Mapping
from weakref import WeakKeyDictionary

import numpy as np

from glasschat.engine.api import Model
from glasschat.engine.backends.base import LOGITS
from glasschat.engine.backends.lookup import read_vector
from glasschat.engine.inspection.results import Contribution, mixer_name
from glasschat.weights.tensors import Floats, widen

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


class Attribution:
    """Carries a logit's direction back through the layers. `values` are one token's taps."""

    def __init__(self, model: Model, values: Mapping[str, Floats]) -> None:
        self._model = model
        self._spec = model.checkpoint.spec
        self._tensors = model.checkpoint.tensors
        self._values = values
        self._biases = 0.0
        self._rounding = 0.0

    def parts(self, target: int) -> list[Contribution]:
        """Shares of the target's logit less the mean logit, before any soft cap.

        Softmax ignores what moves every logit alike, so that is no push.
        """
        spec = self._spec
        row = self._tensors["head.weight"].take([target])[0] - _mean_head_row(self._model)
        row *= np.float32(spec.logit_scale)
        final = self._values[f"{len(spec.layers) - 1}.residual"]
        direction = self._through_norm(row, "final_norm", final)
        self._biases = self._bias("final_norm", row)
        self._rounding = 0.0
        parts: list[Contribution] = []
        for n in reversed(range(len(spec.layers))):
            if spec.scaled_layers:
                direction = direction * self._tensors[f"{n}.output_scale.weight"].floats()
            parts = self._layer(n, direction) + parts
        parts.insert(0, Contribution("embedding", None, None, self._along("embedding", direction)))
        if self._biases:
            parts.append(Contribution("biases", None, None, self._biases))
        if self._model.info.precision != "exact":
            if not spec.logit_cap:  # then the head's own rounding can be told too
                logits = self._values[LOGITS][: self._model.tokenizer.size]
                centred = float(logits[target] - logits.mean(dtype=np.float64))
                self._rounding = centred - sum(part.amount for part in parts)
            parts.append(Contribution("rounding", None, None, self._rounding))
        return parts

    def _layer(self, n: int, direction: Floats) -> list[Contribution]:
        if n in self._spec.attention_layers:
            parts = self._heads(n, direction)
        else:
            name = mixer_name(self._spec.layers[n].mixer)
            parts = [Contribution(name, n, None, self._along(f"{n}.attention", direction))]
        parts.append(Contribution("feed-forward", n, None, self._along(f"{n}.mlp", direction)))
        if self._spec.layer_embedding_width:
            amount = self._along(f"{n}.layer_embedding", direction)
            parts.append(Contribution("embedding", n, None, amount))
        return parts

    def _heads(self, n: int, direction: Floats) -> list[Contribution]:
        inner = direction * np.float32(self._spec.residual_scale)
        if self._spec.output_norms:
            projected = self._values[f"{n}.projected"]
            inner = self._through_norm(inner, f"{n}.attention_out_norm", projected)
        reach = np.einsum("i,ij", inner, self._tensors[f"{n}.attention_out.weight"].floats())
        count = self._spec.attention_layers[n].heads
        amounts = (self._values[f"{n}.mixed"] * reach).reshape(count, -1).sum(1).tolist()
        bias = self._bias(f"{n}.attention_out", inner)
        self._biases += bias
        self._rounding += self._along(f"{n}.attention", direction) - sum(amounts) - bias
        return [Contribution("head", n, head, amount) for head, amount in enumerate(amounts)]

    def _along(self, tap: str, direction: Floats) -> float:
        return float(self._values[tap] @ direction)

    def _bias(self, name: str, direction: Floats) -> float:
        bias = self._tensors.get(f"{name}.bias")
        return float(bias.floats() @ direction) if bias else 0.0

    def _through_norm(self, direction: Floats, name: str, x: Floats) -> Floats:
        """With its scale held fixed a norm is linear, so a direction can go back through it."""
        direction = direction * read_vector(self._model.checkpoint, f"{name}.weight")
        if self._spec.norm == "layer":
            direction = direction - direction.mean()
            x = x - x.mean()
        return direction / np.float32(np.sqrt(np.mean(x**2) + self._spec.norm_epsilon))
