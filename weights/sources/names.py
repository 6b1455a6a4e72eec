"""The ways of naming a model. Reading them takes no network and no heavy import."""

import os
import re
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from urllib.parse import quote, unquote

from glasschat.weights.common.errors import CheckpointError, quoted
from glasschat.weights.common.paths import expand_home

_NAME = r"\w[\w.-]*"
_HUB_ID = re.compile(
    rf"(?:(?:https?://)?(?:www\.)?(?:huggingface|hf)\.co/)?(?P<repo>{_NAME}(?:/{_NAME})?)"
    r"(?:/(?:tree|blob|resolve)/(?P<url_revision>refs/pr/\d+|[^/?#]+)(?:/(?P<path>[^?#]*))?)?"
    r"(?:@(?P<revision>[\w./-]+))?(?::(?P<quant>[\w.-]+))?/?(?:[?#].*)?",
    re.IGNORECASE,
)
_SPLIT_PART = re.compile(r"(?P<stem>.*)-\d{5}-of-(?P<count>\d{5})(?P<suffix>\.gguf)", re.IGNORECASE)
# Naming one of a checkpoint's usual files names the folder that holds it.
_FOLDER_FILE = re.compile(
    r"(adapter_|pytorch_)?model((\.safetensors)?-\d+-of-\d+)?\.(safetensors|bin)(\.index\.json)?"
    r"|(\w+_)?config\.json|(tokenizer|vocab|tekken)\.json|tokenizer\.model|README\.md"
)
_SNAPSHOT = re.compile(r"models--(?P<repo>[^/]+)/snapshots/(?P<commit>[^/]+)/?$")


class HubModel(NamedTuple):
    repo: str
    revision: str | None = None
    gguf: str | None = None  # a file's name, or its quantisation
    subfolder: str = ""

    @property
    def label(self) -> str:
        return str(PurePosixPath(self.repo, self.subfolder))

    @property
    def spelling(self) -> str:
        """What `parse_hub_id` reads back as this."""
        file = self.gguf if self.gguf and is_gguf(self.gguf) else ""
        if path := file or self.subfolder:
            return f"{self.repo}/tree/{quote(self.revision or 'main', safe='')}/{quote(path)}"
        revision = f"@{self.revision}" if self.revision else ""
        quantisation = f":{self.gguf}" if self.gguf else ""
        return self.repo + revision + quantisation


def parse_hub_id(model: str, revision: str | None = None) -> HubModel:
    match = _HUB_ID.fullmatch(model.strip())
    if not match or is_gguf(match["repo"]):
        raise not_a_model(model)
    revision = revision or match["revision"] or unquote(match["url_revision"] or "") or None
    path = PurePosixPath(unquote(match["path"] or ""))
    if path.is_absolute() or ".." in path.parts:
        raise not_a_model(model)
    if is_gguf(path.name):
        return HubModel(match["repo"], revision, str(path))
    if _FOLDER_FILE.fullmatch(path.name):
        path = path.parent
    quantisation = None if match["quant"] == "latest" else match["quant"]
    return HubModel(match["repo"], revision, quantisation, "/".join(path.parts))


def not_a_model(model: str | Path) -> CheckpointError:
    return CheckpointError(
        f"{quoted(str(model)):.200} is not a folder or a file here, nor a Hugging Face id. "
        "Check the path, or use an id such as HuggingFaceTB/SmolLM2-135M-Instruct."
    )


def local_path(model: str | Path) -> Path | None:
    """The file or folder of that name, if there is one."""
    path = Path(expand_home(model))
    if not model or not os.path.exists(path):  # noqa: PTH110  # this one never raises
        return None
    return path.parent if _FOLDER_FILE.fullmatch(path.name) and path.is_file() else path


def is_gguf(name: str) -> bool:
    return name.lower().endswith(".gguf")


def gguf_parts(name: str) -> list[str]:
    """All the files of the model that this GGUF file is one of, in order."""
    match = _SPLIT_PART.fullmatch(name)
    if not match or not int(match["count"]):
        return [name]
    stem, count, suffix = match.groups()
    return [f"{stem}-{part:05}-of-{count}{suffix}" for part in range(1, int(count) + 1)]


def gguf_stem(name: str) -> str:
    """A file's name without its folder, its part number and its suffix."""
    name = PurePosixPath(name).name
    if match := _SPLIT_PART.fullmatch(name):
        return match["stem"]
    return name[: -len(".gguf")] if is_gguf(name) else name


def snapshot_of(path: str | Path) -> HubModel | None:
    """The model that a folder of a Hugging Face cache holds."""
    match = _SNAPSHOT.search(str(path).replace("\\", "/"))  # it may be another system's path
    return HubModel(match["repo"].replace("--", "/"), match["commit"]) if match else None


def short_name(model: Path | HubModel) -> str:
    if isinstance(model, Path):
        wanted = snapshot_of(model)
        if not wanted:
            return gguf_stem(Path(os.path.normpath(model.absolute())).name)
    else:
        wanted = model
    name = str(PurePosixPath(wanted.repo.rpartition("/")[2], wanted.subfolder))
    return f"{name}:{gguf_stem(wanted.gguf)}" if wanted.gguf else name


def same_model(a: str, b: str) -> bool:
    """Whether two names are ways of writing one model."""
    if a.casefold() == b.casefold():
        return True
    first, second = local_path(a), local_path(b)
    if first and second:
        return first.samefile(second)
    if first:
        return _is_stem_of(b, first)
    if second:
        return _is_stem_of(a, second)
    try:
        one, other = _plain(a), _plain(b)
    except CheckpointError:
        return False
    return other in (one, _without_owner(one)) or one == _without_owner(other)


def _is_stem_of(name: str, path: Path) -> bool:
    return is_gguf(path.name) and gguf_stem(path.name).casefold() == name.casefold()


def _plain(model: str) -> HubModel:
    """With letter case folded, and with what goes without saying left out."""
    wanted = parse_hub_id(model.casefold())
    revision = None if wanted.revision == "main" else wanted.revision
    return wanted._replace(revision=revision)


def _without_owner(wanted: HubModel) -> HubModel:
    return wanted._replace(repo=wanted.repo.rpartition("/")[2])
