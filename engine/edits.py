"""What a person has changed in a model. Plain data, so that a reply can be stored with it."""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from glasschat.engine.parts import Part
from glasschat.engine.steps import check_text
from glasschat.weights.common.errors import UsageError

LARGEST_FACTOR = 1000
MOST_ENTRIES = 10_000
NAMED_PARTS = 4  # in a label; any more are counted
LABEL_TEXT = 16  # characters
SERVER_TAKES_NO_EDITS = "A server's model cannot be edited. Load a model on this machine for that."


def _items(name: str, value: Any) -> tuple[Any, ...]:
    items = tuple(value) if isinstance(value, list | tuple | set | frozenset) else (value,)
    if len(items) > MOST_ENTRIES:
        raise UsageError(f"{name} takes at most {MOST_ENTRIES:,} entries. Give fewer.")
    return items


def _names(name: str, value: Any) -> list[Any]:
    """One string may hold several, with commas or spaces between."""
    names: list[Any] = []
    for item in _items(name, value):
        is_text = isinstance(item, str)
        names += re.sub(r"\s*=\s*", "=", item).replace(",", " ").split() if is_text else [item]
    return names


def _factor(name: str, value: Any) -> float:
    number = math.nan
    with suppress(TypeError, ValueError, OverflowError):
        number = float(value)
    if not abs(number) <= LARGEST_FACTOR:
        raise UsageError(
            f"{name} must be a number from -{LARGEST_FACTOR:,} to {LARGEST_FACTOR:,}, "
            f"not {value!r:.40}."
        )
    return number


def _scaled(entry: Any) -> tuple[Part, float]:
    name, equals, factor = str(entry).partition("=")
    if not equals:
        raise UsageError(f"scale takes a part and a factor, as in 9.mlp=2, not {entry!r:.40}.")
    return Part.parse(name), _factor("A part's factor", factor)


def _texts(name: str, value: Any) -> tuple[str, ...]:
    texts = _items(name, value)
    for text in texts:
        if not isinstance(text, str) or not text.strip():
            raise UsageError(f"{name} takes text that is not empty, not {text!r:.40}.")
        check_text(text)
    return texts


def _listed(names: tuple[str, ...]) -> str:
    more = len(names) - NAMED_PARTS
    return " ".join(names[:NAMED_PARTS]) + (f" and {more} more" if more > 0 else "")


def _quoted(texts: tuple[str, ...]) -> str:
    first = " ".join(texts[0].split())
    cut = len(first) > LABEL_TEXT or len(texts) > 1
    return f"“{first[:LABEL_TEXT]}{'…' if cut else ''}”"


@dataclass(frozen=True)
class ModelEdits:
    """Two that do the same are equal, however they were written."""

    off: tuple[str, ...] = ()  # parts whose output is zero
    scale: tuple[str, ...] = ()  # PART=FACTOR
    steer: str | None = None  # the file of a control vector
    toward: tuple[str, ...] = ()  # texts to make one from, in place of a file
    away: tuple[str, ...] = ()
    steer_strength: float = 1.0
    checksum: str = ""  # of the vector in `steer`, once it has been read

    def __post_init__(self) -> None:
        scale: Any = self.scale
        if isinstance(scale, Mapping):
            scale = [f"{Part.parse(part)}={factor}" for part, factor in scale.items()]
        factors = dict(map(_scaled, _names("scale", scale)))
        factors |= dict.fromkeys(map(Part.parse, _names("off", self.off)), 0.0)
        parts = sorted(factors, key=lambda part: (part.layer, str(part.within).zfill(4)))
        normal = {
            "off": tuple(str(part) for part in parts if not factors[part]),
            "scale": tuple(f"{p}={factors[p]:.7g}" for p in parts if factors[p] not in (0, 1)),
            "steer": str(self.steer) if self.steer else None,
            "toward": _texts("toward", self.toward),
            "away": _texts("away", self.away),
            "steer_strength": _factor("steer-strength", self.steer_strength),
            "checksum": str(self.checksum) if self.steer else "",
        }
        for name, value in normal.items():
            object.__setattr__(self, name, value)
        self._check_steering()

    def _check_steering(self) -> None:
        if bool(self.toward) != bool(self.away):
            raise UsageError("Steering needs two texts: one to go toward, and one to go away from.")
        if self.steer and self.toward:
            raise UsageError("A steering vector comes from a file or from texts. Give only one.")
        if self.steer_strength != 1 and not self.steers:
            raise UsageError("steer-strength needs a vector to scale. Give one with --steer.")

    def with_changes(self, changes: Mapping[str, Any]) -> ModelEdits:
        """Each value may be in any form that a flag, a file or Python gives it."""
        return replace(self, **changes)

    def without_steering(self) -> ModelEdits:
        return ModelEdits(self.off, self.scale)

    def __bool__(self) -> bool:
        return bool(self.off or self.scale or self.steers)

    @property
    def steers(self) -> bool:
        return bool(self.steer or self.toward)

    @property
    def factors(self) -> dict[Part, float]:
        return dict(map(_scaled, self.scale)) | dict.fromkeys(map(Part.parse, self.off), 0.0)

    @property
    def label(self) -> str:
        changes = []
        if self.off:
            changes.append(f"{_listed(self.off)} off")
        if self.scale:
            changes.append(_listed(self.scale).replace("=", "×"))
        if self.steer:
            name = Path(self.steer).name.encode(errors="replace").decode()  # it may be any bytes
            changes.append(f"{name} ×{self.steer_strength:g}")
        elif self.toward:
            contrast = f"{_quoted(self.toward)} − {_quoted(self.away)}"
            changes.append(f"{contrast} ×{self.steer_strength:g}")
        return ", ".join(changes)

    def as_dict(self) -> dict[str, Any]:
        """As JSON values, without those that are at their defaults."""
        return {
            name: list(value) if isinstance(value, tuple) else value
            for name, value in asdict(self).items()
            if value != getattr(ModelEdits, name)
        }


UNEDITED = ModelEdits()
