"""Turns what a person asks to change into edits of the decoder's taps."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from glasschat.engine.edits import ModelEdits
from glasschat.engine.model.taps import Edit
from glasschat.engine.parts import Part
from glasschat.weights.common.errors import UsageError
from glasschat.weights.formats.control_vector import ControlVector
from glasschat.weights.spec import ModelSpec
from glasschat.weights.tensors import Floats


class Site(NamedTuple):
    """Where a value lies: some columns of a tap in a layer."""

    layer: int
    tap: str
    width: int
    columns: slice

    def scaled(self, factor: float) -> Edit:
        scale = np.ones(self.width, np.float32)
        scale[self.columns] = factor
        return Edit(self.tap, scale=scale)

    def replaced(self, values: Floats, positions: Sequence[int]) -> Edit:
        """`values` are the whole tap's: one row, or one for each position."""
        kept = self.scaled(0).scale
        return Edit(self.tap, scale=kept, shift=values * (1 - kept), positions=positions)


def site_of(part: Part, spec: ModelSpec) -> Site:
    part.check(spec)
    if isinstance(part.within, str):
        return Site(part.layer, str(part), spec.width, slice(None))
    mixer = spec.attention_layers[part.layer]
    first = part.within * mixer.head_width
    columns = slice(first, first + mixer.head_width)
    return Site(part.layer, f"{part.layer}.mixed", mixer.query_width, columns)


def stream_after(layer: int, spec: ModelSpec) -> Site:
    return Site(layer, f"{layer}.residual", spec.width, slice(None))


def with_checksum(edits: ModelEdits, vector: ControlVector) -> ModelEdits:
    checksum = vector.checksum
    if edits.checksum not in ("", checksum):
        raise UsageError(f"{edits.steer} has changed since it was chosen. Choose it again.")
    return replace(edits, checksum=checksum)


def tap_edits(edits: ModelEdits, vector: ControlVector | None, spec: ModelSpec) -> list[Edit]:
    at_taps = [site_of(part, spec).scaled(factor) for part, factor in edits.factors.items()]
    if vector:
        vector.check(spec)
        for layer, direction in vector.directions.items():
            if layer < len(spec.layers):
                shift = np.asarray(direction, np.float32) * np.float32(edits.steer_strength)
                at_taps.append(Edit(stream_after(layer, spec).tap, shift=shift))
    return at_taps
