"""Which model to load and how, and what came of it."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from glasschat.engine.edits import UNEDITED, ModelEdits
from glasschat.engine.sampling.settings import Sampling
from glasschat.weights.common.errors import CheckpointError, UsageError
from glasschat.weights.common.progress import Reporter
from glasschat.weights.sources.names import local_path, parse_hub_id
from glasschat.weights.spec import Kind, ModelSpec
lazy from glasschat.weights.checkpoint import adapter_base

DEFAULT_MODEL = "ibm-granite/granite-4.0-350m"  # chosen by benchmarks/chat_models.py
BACKENDS = ("auto", "cpu", "torch")
PRECISIONS = ("auto", "exact", "q8", "q4")
MIN_CONTEXT = 8
MAX_THREADS = 256
EDITED = " · edited: "  # in a label, between the model and its edits


@dataclass(frozen=True)
class ModelOptions:
    model: str | Path | None = None  # None where no model was named
    backend: str = "auto"
    precision: str = "auto"
    device: str | None = None
    threads: int | None = None
    context: int | None = None
    draft: str = "auto"
    revision: str | None = None
    adapter: str | Path | None = None
    tokenizer: str | Path | None = None
    chat_template: str | Path | None = None
    server: str | None = None
    special: bool = False  # in raw text, a control token's spelling is that token

    def __post_init__(self) -> None:
        for name, choices in (("backend", BACKENDS), ("precision", PRECISIONS)):
            if getattr(self, name) not in choices:
                raise UsageError(
                    f"{name} must be one of {', '.join(choices)}, not {getattr(self, name)!r}."
                )
        if self.threads is not None and not 1 <= self.threads <= MAX_THREADS:
            raise UsageError(f"threads must be from 1 to {MAX_THREADS}, not {self.threads}.")
        if self.context is not None and self.context < MIN_CONTEXT:
            raise UsageError(f"context must be at least {MIN_CONTEXT} tokens, not {self.context}.")
        if self.backend == "cpu" and self.on_accelerator:
            raise UsageError(f"The cpu backend cannot run on {self.device}. Use --backend torch.")
        if self.precision in ("q8", "q4") and (self.backend == "torch" or self.on_accelerator):
            raise UsageError(
                f"{self.precision} belongs to the cpu backend. Use --backend cpu, or --precision "
                "exact."
            )

    @property
    def model_or_default(self) -> str | Path:
        return DEFAULT_MODEL if self.model is None else self.model

    @property
    def full_name(self) -> str:
        """As --model alone would take it: with its revision, or the adapter that implies it."""
        if self.model is None and self.adapter:
            return str(self.adapter)
        name = str(self.model_or_default)
        if self.revision and not local_path(name):
            with suppress(CheckpointError):
                return parse_hub_id(name, self.revision).spelling
        return name

    def model_to_open(self, report: Reporter) -> str | Path:
        """An adapter given alone names its own base model."""
        if self.model is None and self.adapter:
            return adapter_base(self.adapter, report)
        return self.model_or_default

    def varied(self, changes: Mapping[str, str], report: Reporter) -> ModelOptions:
        """To compare with: the same but for a model, an adapter or a precision. "" is none."""
        other = replace(self, draft="off")
        if "model" in changes:
            other = replace(other, revision=None, adapter=None, tokenizer=None, chat_template=None)
        elif "adapter" in changes:
            other = replace(other, model=self.model_to_open(report))
        if changes.get("precision") in ("q8", "q4"):
            other = replace(other, backend="auto", device=None)
        values: dict[str, Any] = {name: value or None for name, value in changes.items()}
        return replace(other, **values)

    @property
    def on_accelerator(self) -> bool:
        return self.device not in (None, "auto", "cpu")


@dataclass(frozen=True)
class ModelInfo:
    name: str
    backend: str
    precision: str
    context: int  # 0 where a server keeps it to itself
    chat: bool  # whether it has a chat template
    sampling: Sampling  # its defaults
    vocabulary: str = ""  # the same for models whose token ids mean the same
    vocab_size: int = 0
    draft: str | None = None
    spec: ModelSpec | None = None  # None for a server's model
    cache_bytes_per_token: int = 0
    state_bytes: int = 0  # of all recurrent layers
    controls: tuple[str, ...] = ()  # the spellings that raw text has as text, without `special`
    notices: tuple[str, ...] = ()  # to be shown once it has loaded
    unavailable: tuple[str, ...] = ()  # sampling settings that a server cannot apply
    counts_tokens: bool = True  # False where a server's numbers of tokens are our estimates
    edits: ModelEdits = UNEDITED
    mask: str = ""  # how an encoder's mask token is spelled

    @property
    def kind(self) -> Kind:
        return self.spec.kind if self.spec else "decoder"

    @property
    def label(self) -> str:
        return self.label_with(self.edits)

    def label_with(self, edits: ModelEdits) -> str:
        plain = f"{self.name} · {self.precision} · {self.backend}"
        return plain + EDITED + edits.label if edits else plain


class Available(NamedTuple):
    """A model that could be chosen."""

    name: str
    model: str  # what to give to --model
    source: str
    size: int = 0  # bytes on disk, or to download; 0 where unknown
    licence: str = ""
    fit: str = ""  # "fits", "fits at q8", "fits at q4", "may not fit", "too large", or unknown
    chat: bool | None = None  # whether it has a chat template; None where unknown
    downloaded: bool = False
    memory: int = 0  # the bytes that `fit` rests on
    estimated: bool = False  # whether `memory` is a guess from `size`
    current: bool = False
    checked_on: str = ""  # "real weights" or "random weights", for a model that we recommend
    suggested: bool = False  # the largest chat model that fits, of those checked as far as it is
    kind: Kind = "decoder"
