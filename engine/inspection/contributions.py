"""Which parts of the model raised a token's logit, in one pass."""

from collections.abc import Mapping
from weakref import WeakKeyDictionary

import numpy as np

from glasschat.engine.api import Model
from glasschat.engine.backends.base import LOGITS
from glasschat.engine.backends.lookup import read_vector
from glasschat.engine.inspection.maps import Pair, Pushes
from glasschat.weights.tensors import Floats, widen

_MEAN_HEAD_ROWS: WeakKeyDictionary[Model, Floats] = WeakKeyDictionary()


def _mean_head_row(model: Model) -> Floats:
    """The direction of the mean logit. Rows that only pad the vocabulary are no tokens."""
    model = model.unedited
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
    """Carries a logit's direction back through the layers. `values` are one token's taps.

    Softmax ignores what moves every logit alike, so that is no push: the shares are of the target's
    logit less another's, or less the mean. They come before any soft cap.
    """

    def __init__(self, model: Model, values: Mapping[str, Floats], pair: Pair) -> None:
        self._model = model
        self._spec = spec = model.checkpoint.spec
        self._tensors = model.checkpoint.tensors
        self._edits = model.cache.model_edits
        self._values = values
        # What a unit of each layer's gathered values is worth.
        self._reaches: dict[int, Floats] = {}
        self._heads = np.full((len(spec.layers), spec.heads), np.nan, np.float32)
        self._blocks = np.zeros((3, len(spec.layers)), np.float32)  # attention, mlp, and all
        self._steering = 0.0
        self._rounding = 0.0
        head = self._tensors["head.weight"]
        other = head.take([pair.against.id])[0] if pair.against else _mean_head_row(model)
        row = (head.take([pair.target.id])[0] - other) * np.float32(spec.logit_scale)
        self._biases = self._bias("final_norm", row)
        parts = self._parts(row)
        if model.info.precision != "exact":
            parts["rounding"] = self._rounding if spec.logit_cap else self._left_over(pair, parts)
        attention, mlp, layers = self._blocks
        self.pushes = Pushes(pair, parts, self._heads, attention, mlp, layers, bool(spec.logit_cap))

    def by_source(self, n: int, weights: Floats, values: Floats) -> Floats:
        """A layer's heads' pushes, by position. `values` are [key head, position, head width]."""
        key_heads, positions, width = values.shape
        reach = self._reaches[n].reshape(key_heads, -1, width)
        worth = np.einsum("kgw,kpw->kgp", reach, values).reshape(-1, positions)
        return np.asarray((weights * worth).sum(0))

    def _parts(self, row: Floats) -> dict[str, float]:
        spec = self._spec
        final = self._values[f"{len(spec.layers) - 1}.residual"]
        direction = self._through_norm(row, "final_norm", final)
        parts: dict[str, float] = {}
        for n in reversed(range(len(spec.layers))):
            _, steered = self._edit(f"{n}.residual")
            self._steering += float(steered @ direction)
            if spec.scaled_layers:
                direction = direction * self._tensors[f"{n}.output_scale.weight"].floats()
            parts = self._layer(n, direction) | parts
        parts = {"embedding": self._along("embedding", direction), **parts, "biases": self._biases}
        return parts | ({"steering": self._steering} if self._model.info.edits.steers else {})

    def _left_over(self, pair: Pair, parts: Mapping[str, float]) -> float:
        """Without a soft cap, the head's own rounding can be told too."""
        logits = self._values[LOGITS][: self._model.tokenizer.size]
        other = logits[pair.against.id] if pair.against else logits.mean(dtype=np.float64)
        return float(logits[pair.target.id] - other) - sum(parts.values())

    def _layer(self, n: int, direction: Floats) -> dict[str, float]:
        if n in self._spec.attention_layers:
            parts = self._each_head(n, direction)
        else:
            parts = {f"{n}.attention": self._along(f"{n}.attention", direction)}
        attention = sum(parts.values())
        parts[f"{n}.mlp"] = self._along(f"{n}.mlp", direction)
        if self._spec.layer_embedding_width:
            parts[f"{n}.embedding"] = self._along(f"{n}.layer_embedding", direction)
        self._blocks[:, n] = attention, parts[f"{n}.mlp"], sum(parts.values())
        return parts

    def _each_head(self, n: int, direction: Floats) -> dict[str, float]:
        factor, _ = self._edit(f"{n}.attention")
        inner = direction * factor * np.float32(self._spec.residual_scale)
        if self._spec.output_norms:
            projected = self._values[f"{n}.projected"]
            inner = self._through_norm(inner, f"{n}.attention_out_norm", projected)
        reach = np.einsum("i,ij", inner, self._tensors[f"{n}.attention_out.weight"].floats())
        head_factors, _ = self._edit(f"{n}.mixed")
        self._reaches[n] = reach * head_factors * self._values.get(f"{n}.gate", 1)
        count = self._spec.attention_layers[n].heads
        amounts = (self._values[f"{n}.mixed"] * reach).reshape(count, -1).sum(1).tolist()
        self._heads[n, :count] = amounts
        bias = self._bias(f"{n}.attention_out", inner)
        self._biases += bias
        self._rounding += self._along(f"{n}.attention", direction) - sum(amounts) - bias
        return {f"{n}.{head}": amount for head, amount in enumerate(amounts)}

    def _edit(self, tap: str) -> tuple[Floats, Floats]:
        """A model's own edits are the same at every position."""
        return self._edits.at(tap, len(self._values[tap]), 0)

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
