"""From what the user typed to a folder or a GGUF file on this machine."""

import os
import re
from collections.abc import Iterable
from enum import Flag, auto
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from glasschat.weights.errors import CheckpointError
from glasschat.weights.formats.adapter import ADAPTER_CONFIG, ADAPTER_FILES
from glasschat.weights.formats.folder import has_tokenizer, has_weights
from glasschat.weights.progress import Reporter

_NAME = r"\w[\w.-]*"
_HUB_ID = re.compile(
    rf"(?:(?:https?://)?(?:www\.)?(?:huggingface|hf)\.co/)?(?P<repo>{_NAME}(?:/{_NAME})?)"
    r"(?:/(?:tree|blob|resolve)/(?P<url_revision>[^/?#]+)(?:/(?P<file>[^?#]*))?)?"
    r"(?:@(?P<revision>[\w./-]+))?(?::(?P<quant>[\w.-]+))?/?(?:[?#].*)?"
)


class Need(Flag):
    TOKENIZER = auto()
    WEIGHTS = auto()
    ADAPTER = auto()
    MODEL = TOKENIZER | WEIGHTS


class HubModel(NamedTuple):
    repo: str
    revision: str | None
    gguf: str | None  # a file's name, or its quantisation


def parse_hub_id(model: str, revision: str | None = None) -> HubModel:
    match = _HUB_ID.fullmatch(model.strip())
    if not match or match["repo"].lower().endswith(".gguf"):
        raise not_a_model(model)
    file = unquote(match["file"] or "")
    revision = revision or match["revision"] or unquote(match["url_revision"] or "") or None
    return HubModel(match["repo"], revision, file if file.endswith(".gguf") else match["quant"])


def not_a_model(model: str | Path) -> CheckpointError:
    return CheckpointError(
        f"{str(model)!r:.200} is not a folder or a file here, nor a Hugging Face id. "
        "Check the path, or use an id such as HuggingFaceTB/SmolLM2-135M-Instruct."
    )


def _local(model: str | Path) -> Path | None:
    path = Path(os.path.expanduser(model))  # noqa: PTH111  # these two never raise
    return path if model and os.path.exists(path) else None  # noqa: PTH110


def short_name(model: str | Path) -> str:
    if path := _local(model):
        return Path(os.path.normpath(path.absolute())).name.removesuffix(".gguf")
    wanted = parse_hub_id(str(model))
    return Path(wanted.repo).name + (f":{Path(wanted.gguf).name}" if wanted.gguf else "")


def locate(model: str | Path, need: Need, revision: str | None, report: Reporter) -> Path:
    if path := _local(model):
        return path.parent if path.suffix in (".safetensors", ".bin", ".json") else path
    if isinstance(model, Path):
        raise not_a_model(model)
    wanted = parse_hub_id(model, revision)
    if found := find_downloaded(wanted, need):
        return found
    from glasschat.weights.sources.hub import Repository

    return Repository(wanted, report).download(need)


def hub_cache() -> Path:
    from huggingface_hub import constants

    return Path(constants.HF_HUB_CACHE)


def find_downloaded(wanted: HubModel, need: Need = Need.MODEL) -> Path | None:
    """The model in the Hugging Face cache, if it is all there. Uses no network."""

    # The cache's documented layout. The library's own look-up would import an HTTP client.
    root = hub_cache() / "--".join(["models", *wanted.repo.split("/")])
    reference = root / "refs" / (wanted.revision or "main")
    commit = reference.read_text().strip() if reference.is_file() else wanted.revision
    if not commit or not (folder := root / "snapshots" / commit).is_dir():
        return None
    if wanted.gguf:
        names = (str(file.relative_to(folder)) for file in folder.rglob("*.gguf"))
        name = pick_gguf(names, wanted.gguf)
        return folder / name if name else None
    if need is Need.ADAPTER:
        complete = (folder / ADAPTER_CONFIG).exists() and any(
            (folder / n).exists() for n in ADAPTER_FILES
        )
    else:
        complete = (Need.TOKENIZER not in need or has_tokenizer(folder)) and (
            Need.WEIGHTS not in need or ((folder / "config.json").exists() and has_weights(folder))
        )
    return folder if complete else None


def pick_gguf(names: Iterable[str], wanted: str) -> str | None:
    pattern = re.compile(rf"(^|[-./]){re.escape(wanted)}(\.gguf)?$", re.IGNORECASE)
    matches = (name for name in names if pattern.search(name) and "mmproj" not in name)
    return min(matches, key=len, default=None)
