"""Runs one layer's attention by itself, whole or with a step left out."""

from functools import cache
from typing import Any

from glasschat.engine.api import Model
from glasschat.engine.backends.base import Pass, Program, Span
from glasschat.engine.model.mixers import mix
from glasschat.engine.model.operations import Operations
from glasschat.weights.spec import ModelSpec
from glasschat.weights.tensors import Floats


class _Skipping:
    """A backend's operations, one of which only hands on its first operand."""

    def __init__(self, ops: Operations[Any], skipped: str | None) -> None:
        self._ops = ops
        self._skipped = skipped

    def __getattr__(self, name: str) -> Any:
        return (lambda x, *_: x) if name == self._skipped else getattr(self._ops, name)


@cache
def _program(layer: int, skipped: str | None) -> Program:
    """Always the same object, since plans are kept by their program."""

    def run(ops: Operations[Any], spec: ModelSpec, x: Any) -> Any:
        normed = ops.norm(x, f"{layer}.attention_norm") if spec.input_norms else x
        skipping: Any = _Skipping(ops, skipped)
        return ops.outputs(mix(skipping, spec, layer, normed))

    return run


class LoneLayer:
    """It has the model's edits, and keys and values of its own."""

    def __init__(self, model: Model, layer: int) -> None:
        self._backend = model.backend
        self._layer = layer
        self._state = model.new_cache().state

    def gather(self, embeddings: Floats, start: int = 0, *, skipped: str | None = None) -> Floats:
        """What the heads gather for the last token. `skipped` names an operation."""
        positions = range(start, start + len(embeddings))
        key_values = self._state.key_values
        key_values.prepare(positions.start, positions.stop)
        span = Span(positions, 1, key_values, edits=self._state.edits)
        tap = f"{self._layer}.mixed"
        program = _program(self._layer, skipped)
        work = Pass(embeddings, [span], taps=frozenset([tap]), program=program)
        gathered: Floats = self._backend.run(work)[tap][-1]
        return gathered
