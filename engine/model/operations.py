"""What a backend must be able to do. Every value has a row for each token."""

from collections.abc import Sequence
from typing import Protocol

from glasschat.weights.layers import Activation, Experts, Rotary


class Operations[T](Protocol):
    def constant(self, number: float) -> T: ...

    def parameter(self, name: str) -> T:
        """A learned vector, the same for every token."""

    def layer_embeddings(self) -> T:
        """Each token's rows of the second embedding table, for all layers side by side."""

    def norm(self, x: T, name: str) -> T:
        """Scale each stretch as long as the weights to unit size, then by the weights."""

    def normalise(self, x: T, span: int, epsilon: float) -> T:
        """Divide each `span` values by the root of their mean square plus `epsilon`."""

    def linear(self, x: T, name: str) -> T:
        """Multiply by a weight matrix, and add its bias if it has one."""

    def split(self, x: T, widths: Sequence[int]) -> Sequence[T]: ...

    def activate(self, x: T, activation: Activation) -> T: ...

    def soft_cap(self, x: T, cap: float) -> T: ...

    def clamp(self, x: T, low: float, high: float) -> T: ...

    def add(self, a: T, b: T) -> T:
        """As in `multiply`, `b` may be one number wide."""

    def multiply(self, a: T, b: T) -> T: ...

    def rotate(self, x: T, rotary: Rotary, head_width: int) -> T:
        """Turn pairs of each head's values by angles that grow with the token's position."""

    def remember(self, keys: T, values: T, layer: int) -> None:
        """Add to the layer's cache."""

    def attend(self, queries: T, layer: int) -> T:
        """Give each query a mean of the cached values, weighted by how well their keys match."""

    def convolve(self, x: T, layer: int) -> T:
        """Give each column a weighted sum of its last few values."""

    def delta_rule(self, queries: T, keys: T, values: T, decay: T, strength: T, layer: int) -> T:
        """Token by token, for each head's matrix S:

        S ← decay · S
        S ← S + strength · key ⊗ (value - key S)
        result = query S
        """

    def route(self, scores: T, experts: Experts) -> tuple[T, T]:
        """The numbers of the experts that score highest, best first, and their softmax shares."""

    def take(self, vector: T, chosen: T) -> T:
        """A parameter's entries for the chosen experts."""

    def expert_linear(self, x: T, chosen: T, name: str) -> T:
        """[token, column] or [token, choice, column] → [token, choice, row]"""

    def weighted_sum(self, x: T, shares: T) -> T:
        """[token, choice, column] → [token, column]"""

    def outputs(self, x: T) -> T:
        """Keep only the rows whose predictions are wanted."""

    def tap(self, x: T, name: str) -> T:
        """Give a value a name, by which it can be read or edited."""


def scale[T](ops: Operations[T], x: T, factor: float) -> T:
    return x if factor == 1 else ops.multiply(x, ops.constant(factor))
