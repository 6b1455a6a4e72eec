"""The models already on this machine. Other programs' folders are only ever read."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from glasschat.weights.common.errors import CheckpointError, GlasschatError, UsageError
from glasschat.weights.sources import hub_cache
from glasschat.weights.sources.names import HubModel, gguf_parts, gguf_stem, parse_hub_id
from glasschat.weights.sources.ollama import OllamaModel, ollama_models
from glasschat.weights.sources.recommended import RECOMMENDED
from glasschat.weights.sources.selection import Need, gguf_models
from glasschat.weights.spec import ModelSpec
lazy from glasschat.weights.formats.folder import read_spec

TO_DOWNLOAD = "to download"


class Listed(NamedTuple):
    name: str
    model: str  # what to give to --model
    source: str
    size: int
    licence: str = ""
    place: Path | None = None  # its folder, GGUF file or ollama manifest, if it is here


def find_offline(wanted: HubModel) -> hub_cache.Cached | None:
    return hub_cache.find_current(wanted, Need.MODEL) or hub_cache.find_earlier(wanted, Need.MODEL)


def downloaded_repos() -> Iterator[tuple[str, Path]]:
    """The complete models in the Hugging Face cache, with their folders."""
    for repo in hub_cache.cached_repos():
        with suppress(GlasschatError, OSError):
            cached = find_offline(HubModel(repo))
            if cached and cached.place.is_dir():
                yield repo, cached.place


def downloaded_folders() -> list[tuple[Path, ModelSpec]]:
    """The complete, supported models in the Hugging Face cache, smallest first."""
    found = []
    for _, folder in downloaded_repos():
        with suppress(GlasschatError, OSError):
            found.append((folder, read_spec(folder)))
    return sorted(found, key=lambda entry: entry[1].parameters)


def gguf_files() -> Iterator[Listed]:
    seen = set()  # snapshots share the files that did not change
    for folder, source in _gguf_folders():
        for name in gguf_models(hub_cache.files_below(folder)):
            parts = [folder / part for part in gguf_parts(name)]
            if all(part.is_file() for part in parts) and parts[0].resolve() not in seen:
                seen.add(parts[0].resolve())
                size = sum(part.stat().st_size for part in parts)
                yield Listed(gguf_stem(name), str(parts[0]), source, size, place=parts[0])
    models = list(ollama_models())
    names = Counter(model.name for model in models)
    for model in models:
        sure_name = model.name if names[model.name] == 1 else str(model.path)
        yield Listed(model.name, sure_name, "ollama", model.size, place=model.path)


def _gguf_folders() -> Iterator[tuple[Path, str]]:
    for repo in hub_cache.cached_repos():
        for snapshot in hub_cache.snapshots(repo):
            yield snapshot, "Hugging Face"
    for folder in (".lmstudio/models", ".cache/lm-studio/models"):
        for repo_folder in sorted((Path.home() / folder).glob("*/*/")):
            yield repo_folder, "LM Studio"


def find_listed(name: str) -> Path | HubModel | None:
    """What a name from `glasschat models` or the model picker stands for."""
    wanted = None
    with suppress(CheckpointError):
        wanted = parse_hub_id(name)
    ollama = list(ollama_models())
    matches: dict[str, Path | HubModel] = {str(m.path): m.path for m in ollama if m.name == name}
    if not matches and wanted and hub_cache.snapshots(wanted.repo):
        return wanted
    if not matches:
        matches = _files_called(name, ollama) | _repos_called(wanted)
    if len(matches) > 1:
        raise UsageError(
            f"{name} is the name of several models. Give -m one of: {', '.join(matches)}"
        )
    return next(iter(matches.values()), None)


def _answers_to(listed: str, typed: str) -> bool:
    """The picker leaves out the owner, and ollama the tag `latest`."""
    full = listed.casefold()
    return any(
        typed.casefold() in (name, name.removesuffix(":latest"))
        for name in (full, full.rpartition("/")[2])
    )


def _files_called(name: str, ollama: list[OllamaModel]) -> dict[str, Path | HubModel]:
    paths = {model.name: model.path for model in ollama}
    return {
        listed.model: paths.get(listed.model, Path(listed.model))
        for listed in gguf_files()
        if _answers_to(listed.name, name.strip())
    }


def _repos_called(wanted: HubModel | None) -> dict[str, Path | HubModel]:
    if wanted is None:
        return {}
    repos = {repo for repo in hub_cache.cached_repos() if _answers_to(repo, wanted.repo)}
    if repos and "/" not in wanted.repo:
        # A short name must mean a model that is here, and not whatever left a file in the cache.
        repos = {repo for repo in repos if _is_here(wanted._replace(repo=repo, revision=None))}
    known = {repo.casefold() for repo in repos}
    for recommended in RECOMMENDED:
        offered = parse_hub_id(recommended.model)
        same_form = bool(offered.gguf) == bool(wanted.gguf)
        is_new = offered.repo.casefold() not in known
        if same_form and is_new and _answers_to(offered.repo, wanted.repo):
            repos.add(offered.repo)
    return {repo: wanted._replace(repo=repo) for repo in sorted(repos)}


def _is_here(wanted: HubModel) -> bool:
    cached = find_offline(wanted)
    # A GGUF file is listed under its own name, not its repository's.
    return cached is not None and (cached.place.is_dir() or wanted.gguf is not None)
