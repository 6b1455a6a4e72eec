"""What every format's reader hands over."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from glasschat.weights.architecture.naming import Naming
from glasschat.weights.spec import ModelSpec
from glasschat.weights.tensors import Tensor


class Frame(NamedTuple):
    """The spellings of the tokens around an encoder's text, and of the mask within it."""

    opening: str | None
    closing: str | None
    mask: str


@dataclass(frozen=True)
class TextSetup:
    """How to talk to a model."""

    tokenizer_json: str = field(repr=False)
    special_tokens: Mapping[str, str]  # such as bos_token → "<s>"
    end_ids: frozenset[int]
    chat_template: str | None
    generation: Mapping[str, Any]  # the sampling settings that its makers suggest
    notices: tuple[str, ...] = ()  # what a person should be told as it loads
    frame: Frame | None = None


@dataclass(frozen=True)
class Contents:
    """A folder's tensors, under the names that it gives them."""

    spec: ModelSpec
    naming: Naming
    stored: Mapping[str, Tensor]
    files: tuple[Path, ...]


@dataclass(frozen=True)
class Weights:
    """A model's tensors, checked and under our names."""

    spec: ModelSpec
    tensors: dict[str, Tensor]
    files: tuple[Path, ...]
    precision: str | None = None  # the one nearest to a quantised file's own
    name: str = ""  # where its path does not give a useful one
    notices: tuple[str, ...] = ()
