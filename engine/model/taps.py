"""The names by which a model's values can be read, and the edits that can be made to them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from glasschat.engine.model.decoder import forward
from glasschat.engine.model.widths import Widths
from glasschat.weights.common.errors import UsageError
from glasschat.weights.spec import ModelSpec
from glasschat.weights.tensors import Floats


class Edit:
    """The value at a tap becomes value × scale + shift, at `positions` or at all.

    `scale` and `shift` are each a number, a row, or a row for each of `positions`.
    """

    def __init__(
        self,
        tap: str,
        *,
        scale: ArrayLike = 1.0,
        shift: ArrayLike = 0.0,
        positions: Sequence[int] | None = None,
    ) -> None:
        self.tap = tap
        # Copies: a cache holds what was computed under these very numbers.
        self.scale: Floats = np.array(scale, np.float32)
        self.shift: Floats = np.array(shift, np.float32)
        self.positions = None if positions is None else tuple(positions)

    @classmethod
    def replacing(cls, tap: str, value: ArrayLike, positions: Sequence[int] | None = None) -> Self:
        return cls(tap, scale=0.0, shift=value, positions=positions)

    def compose(self, scales: Floats, shifts: Floats, position: int) -> None:
        """Add this edit to those in `scales` and `shifts`, whose first row is for `position`."""
        if self.positions is None:
            scales *= self.scale
            shifts[:] = shifts * self.scale + self.shift
            return
        rows = np.array(self.positions, np.int64) - position
        inside = (rows >= 0) & (rows < len(scales))
        shape = len(rows), scales.shape[1]
        scale = np.broadcast_to(self.scale, shape)[inside]
        shift = np.broadcast_to(self.shift, shape)[inside]
        scales[rows[inside]] *= scale
        shifts[rows[inside]] = shifts[rows[inside]] * scale + shift


@dataclass(frozen=True)
class Edits:
    """All that is changed in the model, for one sequence."""

    at_taps: tuple[Edit, ...] = ()
    hidden: frozenset[int] = frozenset()  # positions that no later token may attend to

    @cached_property
    def taps(self) -> frozenset[str]:
        return frozenset(edit.tap for edit in self.at_taps)

    @cached_property
    def everywhere(self) -> bool:
        """Whether they treat every position alike."""
        return not self.hidden and all(edit.positions is None for edit in self.at_taps)

    def plus(self, at_taps: Iterable[Edit] = (), hidden: Iterable[int] = ()) -> Edits:
        return Edits((*self.at_taps, *at_taps), self.hidden.union(hidden))

    def at(self, tap: str, width: int, position: int) -> tuple[Floats, Floats]:
        """The row that a tap is multiplied by there, and the row that is then added."""
        scales = np.ones((1, width), np.float32)
        shifts = np.zeros_like(scales)
        self.compose(tap, scales, shifts, position)
        return scales[0], shifts[0]

    def compose(self, tap: str, scales: Floats, shifts: Floats, position: int) -> None:
        for edit in self.at_taps:
            if edit.tap == tap:
                edit.compose(scales, shifts, position)


NO_EDITS = Edits()


class Taps:
    """A model's taps, found by running its decoder on widths in place of values."""

    def __init__(self, spec: ModelSpec) -> None:
        tracer = Widths(spec)
        forward(tracer, spec, spec.width)
        self.widths = tracer.tapped
        # [token, head, position]. They never exist as a whole, so they can only be read.
        self.names = frozenset(self.widths) | {f"{n}.scores" for n in spec.attention_layers}

    def check_names(self, names: Iterable[str]) -> None:
        for name in sorted(set(names) - self.names):
            nearest = get_close_matches(name, self.names, n=1, cutoff=0)[0]
            raise UsageError(f"This model has no tap {name!r:.60}. The nearest is {nearest!r}.")

    def check_edits(self, edits: Edits) -> None:
        self.check_names(edit.tap for edit in edits.at_taps)
        for edit in edits.at_taps:
            if edit.tap not in self.widths or edit.tap.endswith(".experts"):
                raise UsageError(f"{edit.tap} can only be read. Edit a tap that comes before it.")
            width = self.widths[edit.tap]
            shapes = [(), (width,)]
            if edit.positions is not None:
                shapes.append((len(edit.positions), width))
            for values in (edit.scale, edit.shift):
                if values.shape not in shapes or not np.isfinite(values).all():
                    raise UsageError(
                        f"An edit of {edit.tap} takes a finite number, a row of {width}, or such "
                        f"a row for each of its positions. This one has the shape {values.shape}."
                    )
