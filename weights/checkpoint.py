"""A checkpoint of any format, checked and presented under our tensor names."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from glasschat.weights.common.errors import UsageError
from glasschat.weights.common.paths import expand_home
from glasschat.weights.common.progress import Reporter, ignore_progress
from glasschat.weights.contents import TextSetup, Weights
from glasschat.weights.files import read_text, stamp
from glasschat.weights.formats import layout
from glasschat.weights.formats.adapter import Adapter
from glasschat.weights.formats.folder import read_folder
from glasschat.weights.formats.folder_text import (
    read_text_setup,
    with_adapter_text,
    with_model_settings,
)
from glasschat.weights.gguf_checkpoint import NO_TEMPLATE, read_gguf, read_gguf_text
from glasschat.weights.sources.adapters import base_model, locate_with_adapter
from glasschat.weights.sources.locate import Located, locate
from glasschat.weights.sources.selection import Need
from glasschat.weights.spec import ModelSpec
from glasschat.weights.tensors import Tensor


@dataclass(frozen=True)
class Checkpoint:
    name: str
    spec: ModelSpec
    tensors: dict[str, Tensor]
    text: TextSetup
    files: tuple[Path, ...]
    precision: str | None  # the one that its format calls for, if any
    # These two are of the files as they were opened. Others may have taken their place since.
    size: int
    stamp: str

    @property
    def identity(self) -> str:
        return repr([str(file.absolute()) for file in self.files])

    def fingerprint(self) -> str:
        """Changes whenever the weights or their meaning may have changed."""
        return f"{self.spec} {self.stamp}"


def adapter_base(adapter: str | Path, report: Reporter = ignore_progress) -> str:
    """The model that an adapter was trained from, as --model takes it, revision included."""
    return base_model(locate(adapter, Need.ADAPTER, None, report).place)


def open_text(
    model: str | Path,
    *,
    revision: str | None = None,
    adapter: str | Path | None = None,
    tokenizer: str | Path | None = None,
    chat_template: str | Path | None = None,
    report: Reporter = ignore_progress,
) -> TextSetup:
    """A model's tokenizer and template, without fetching its weights."""
    if tokenizer is not None:
        model = tokenizer
        revision = None
        adapter = None
    base, lora = locate_with_adapter(model, adapter, Need.TOKENIZER, revision, report)
    return _with_template(_read_text(base, lora), chat_template)


def open_checkpoint(
    model: str | Path,
    *,
    revision: str | None = None,
    adapter: str | Path | None = None,
    tokenizer: str | Path | None = None,
    chat_template: str | Path | None = None,
    report: Reporter = ignore_progress,
    before_download: Callable[[Checkpoint], None] | None = None,
) -> Checkpoint:
    """Open a folder, a GGUF file or a model on the hub, downloading what is not here yet.

    `before_download` gets the model's outline, whose tensors have no values. It may raise.
    """
    check = partial(_show_outline, before_download) if before_download else None
    need = Need.WEIGHTS if tokenizer else Need.MODEL
    base, lora = locate_with_adapter(model, adapter, need, revision, report, check)
    weights = _read_weights(base.place)
    name = weights.name or base.name
    spec = weights.spec
    files = weights.files
    tensors = weights.tensors
    if lora and spec.kind != "decoder":
        raise UsageError(
            f"Adapters go on decoders, and {name} is an {spec.kind}. Save the result of peft's "
            "merge_and_unload(), and load that folder."
        )
    if lora:
        merging = Adapter(lora.place, spec)
        spec, tensors = merging.merge(tensors)
        name += f"+{lora.name}"
        files += merging.files
    size = sum(file.stat().st_size for file in files)
    opened = stamp(*files)
    if tokenizer:
        text = open_text(tokenizer, report=report)
        if base.place.is_dir():
            text = replace(text, generation={})  # a folder's sampling settings are its own
        text = _with_settings(text, base, lora)
    else:
        text = _read_text(base, lora)
    text = replace(_with_template(text, chat_template), notices=weights.notices + text.notices)
    return Checkpoint(name, spec, tensors, text, files, weights.precision, size, opened)


def _read_weights(place: Path) -> Weights:
    return read_folder(place) if place.is_dir() else read_gguf(place)


def _show_outline(check: Callable[[Checkpoint], None], name: str, outline: Weights) -> None:
    no_text = TextSetup("", {}, frozenset(), None, {})
    check(Checkpoint(name, outline.spec, outline.tensors, no_text, (), outline.precision, 0, ""))


def _read_text(base: Located, lora: Located | None) -> TextSetup:
    if not base.place.is_dir():
        text = read_gguf_text(base.place)
    elif lora and _has_vocabulary(lora) and not _has_vocabulary(base):
        text = read_text_setup(lora.place)
    else:
        text = read_text_setup(base.place)
    if lora:
        text = with_adapter_text(text, lora.place)
    if text.chat_template:
        text = replace(text, notices=tuple(n for n in text.notices if n != NO_TEMPLATE))
    return _with_settings(text, base, lora)


def _has_vocabulary(folder: Located) -> bool:
    return bool(layout.vocabulary_files(layout.names_in(folder.place)))


def _with_settings(text: TextSetup, base: Located, lora: Located | None) -> TextSetup:
    for source in filter(None, (base, lora)):
        if source.place.is_dir():
            text = with_model_settings(text, source.place)
        text = replace(text, notices=text.notices + source.notices)
    return text


def _with_template(text: TextSetup, file: str | Path | None) -> TextSetup:
    if file is None:
        return text
    path = Path(expand_home(file))
    if not path.is_file():
        raise UsageError(f"There is no file {file}. Give --chat-template a Jinja file.")
    return replace(text, chat_template=read_text(path))
