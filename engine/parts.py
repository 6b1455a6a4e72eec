"""The parts of a model that people name: `9.6` for a head, `9.attention` and `9.mlp`."""

import re
from typing import NamedTuple, Self

from glasschat.weights.common.errors import UsageError
from glasschat.weights.spec import ModelSpec

BLOCKS = ("attention", "mlp")
_PART = re.compile(r"(\d{1,4})\.(\d{1,4}|attention|mlp)", re.ASCII | re.IGNORECASE)


class Part(NamedTuple):
    layer: int
    within: int | str  # a head's number, or one of `BLOCKS`

    @classmethod
    def parse(cls, name: str) -> Self:
        # Not a float: as one, head 9.10 would be head 9.1.
        match = _PART.fullmatch(name.strip()) if isinstance(name, str) else None
        if match is None:
            raise UsageError(
                f"{name!r:.40} is not a part of a model. Write '9.6' for layer 9's head 6, "
                "'9.attention' or '9.mlp'."
            )
        layer, within = match.groups()
        return cls(int(layer), int(within) if within.isdecimal() else within.lower())

    def __str__(self) -> str:
        return f"{self.layer}.{self.within}"

    def check(self, spec: ModelSpec) -> None:
        if self.layer >= len(spec.layers):
            raise UsageError(
                f"There is no part {self}: layers run from 0 to {len(spec.layers) - 1}."
            )
        if isinstance(self.within, str):
            return
        mixer = spec.attention_layers.get(self.layer)
        if mixer is None:
            raise UsageError(
                f"There is no part {self}: layer {self.layer} is recurrent, and has no heads. "
                f"Name all of it, as {self.layer}.attention."
            )
        if self.within >= mixer.heads:
            raise UsageError(f"There is no part {self}: heads run from 0 to {mixer.heads - 1}.")


def parse_layer_and_head(text: str) -> tuple[int, int | None]:
    """From `9.6` or `9 6`, or from `9` for a layer alone."""
    match = re.fullmatch(r"(\d{1,4})(?:[.,\s]+(\d{1,4}))?", text.strip(), re.ASCII)
    if match is None:
        raise UsageError(f"{text!r:.40} is not a head. Write 9.6 for layer 9's head 6.")
    return int(match[1]), None if match[2] is None else int(match[2])


def named_head(head: str | int | None) -> tuple[int | None, int | None]:
    """The layer and head of `9.6`, of a layer alone, or of None for all."""
    if head is None or isinstance(head, int):
        return head, None
    if not isinstance(head, str):  # as a float, head 9.10 would be head 9.1
        raise UsageError(f"Name a head as text, such as '9.6', not as {head!r:.40}.")
    return parse_layer_and_head(head)
