"""Operations that compute nothing but how wide each value is."""

from collections.abc import Sequence
from typing import Any

from glasschat.weights.layers import Experts
from glasschat.weights.spec import ModelSpec


class Widths:
    def __init__(self, spec: ModelSpec) -> None:
        self._spec = spec
        self._shapes = spec.tensor_shapes()
        self.tapped: dict[str, int] = {}

    def _unchanged(self, *operands: Any, **named: Any) -> int:
        """As wide as the first operand."""
        return int(operands[0])

    norm = normalise = activate = soft_cap = clamp = add = multiply = _unchanged
    rotate = attend = convolve = weighted_sum = outputs = _unchanged

    def constant(self, number: float) -> int:
        return 1

    def parameter(self, name: str) -> int:
        return self._shapes[f"{name}.weight"][0]

    def layer_embeddings(self) -> int:
        return self._shapes["layer_embedding.weight"][1]

    def linear(self, x: int, name: str) -> int:
        return self._shapes[f"{name}.weight"][0]

    def split(self, x: int, widths: Sequence[int]) -> Sequence[int]:
        return widths

    def remember(self, keys: int, values: int, layer: int) -> None:
        pass

    def delta_rule(
        self, queries: int, keys: int, values: int, decay: int, strength: int, layer: int
    ) -> int:
        return values

    def route(self, scores: int, experts: Experts) -> tuple[int, int]:
        return experts.chosen, experts.chosen

    def take(self, vector: int, chosen: int) -> int:
        return chosen

    def expert_linear(self, x: int, chosen: int, name: str) -> int:
        count, _ = self._spec.expert_counts(name)
        return self.linear(x, name) // count

    def tap(self, x: int, name: str) -> int:
        self.tapped[name] = x
        return x
