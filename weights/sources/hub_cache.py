"""What the Hugging Face cache holds. Other tools fill it too, each with the files that it needs.

This follows the cache's documented layout: the library's own look-up would import an HTTP client.
"""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

lazy from huggingface_hub import constants

from glasschat.weights import disk_cache
from glasschat.weights.common.errors import CheckpointError
from glasschat.weights.files import read_json
from glasschat.weights.formats import layout
from glasschat.weights.formats.tokenizer_config import TokenizerConfig
from glasschat.weights.sources.names import HubModel, is_gguf
from glasschat.weights.sources.selection import Need, select_files

_SNAPSHOTS = "snapshots"


@dataclass(frozen=True)
class Cached:
    """A model that can run from the cache."""

    place: Path  # its folder, or its first GGUF file
    snapshot: Path  # named after its commit
    lacking: tuple[str, ...]  # small files that its repository has, or may have
    presumed: bool = False  # the only GGUF model here, but perhaps not in its repository


def hub_cache() -> Path:
    return Path(constants.HF_HUB_CACHE)


def repo_folder(repo: str) -> Path:
    return hub_cache() / "--".join(["models", *repo.split("/")])


def cached_repos() -> list[str]:
    folders = sorted(hub_cache().glob("models--*"))
    return [folder.name.removeprefix("models--").replace("--", "/") for folder in folders]


def snapshots(repo: str) -> list[Path]:
    """The newest first."""
    folders = repo_folder(repo).glob(f"{_SNAPSHOTS}/*/")
    return sorted(folders, key=lambda folder: folder.stat().st_mtime, reverse=True)


def files_below(folder: Path) -> set[str]:
    return {file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file()}


def remember_listing(snapshot: Path, names: list[str]) -> None:
    """A commit's files never change, so with their list no later start needs the network."""
    disk_cache.write(_listing_path(snapshot), json.dumps(names).encode())


def metadata_path(wanted: HubModel) -> Path:
    """Where we keep the start of a GGUF file that was fetched for its tokenizer alone."""
    name = disk_cache.digest(str(hub_cache()), repr(wanted))
    return disk_cache.folder("tokenizers") / f"{name}.gguf"


def find_current(wanted: HubModel, need: Need) -> Cached | None:
    """In the snapshot that the revision points to."""
    root = repo_folder(wanted.repo)
    reference = root / "refs" / (wanted.revision or "main")
    commit = reference.read_text().strip() if reference.is_file() else wanted.revision
    return _examine(root / _SNAPSHOTS / commit, wanted, need) if commit else None


def find_earlier(wanted: HubModel, need: Need) -> Cached | None:
    """In a snapshot that no branch or tag points to: one that a branch has moved on from."""
    references = repo_folder(wanted.repo) / "refs"
    if wanted.revision and not (references / wanted.revision).is_file():
        return None
    claimed = {(references / name).read_text().strip() for name in files_below(references)}
    unclaimed = (folder for folder in snapshots(wanted.repo) if folder.name not in claimed)
    found = [cached for folder in unclaimed if (cached := _examine(folder, wanted, need))]
    return min(found, key=lambda cached: bool(cached.lacking), default=None)


def small_files_lacking(
    snapshot: Path, listing: list[str], wanted: HubModel, need: Need
) -> list[str]:
    weights = layout.WEIGHT_ENTRIES + layout.ADAPTER_WEIGHTS  # one form is as good as another
    names = (name for name in select_files(listing, wanted, need) if not name.endswith(weights))
    return [name for name in names if not is_gguf(name) and not (snapshot / name).exists()]


def _listing_path(snapshot: Path) -> Path:
    """Beside the snapshots, so that it goes along when a cache is copied or deleted."""
    return snapshot.parents[1] / "glasschat" / snapshot.name


def _known_listing(snapshot: Path) -> list[str] | None:
    if content := disk_cache.read(_listing_path(snapshot)):
        return list(json.loads(content))
    with suppress(CheckpointError, LookupError, TypeError):  # snapshot_download leaves one
        return list(read_json(snapshot.parents[1] / "trees" / f"{snapshot.name}.json")["files"])
    return None


def _examine(snapshot: Path, wanted: HubModel, need: Need) -> Cached | None:
    present = files_below(snapshot)
    listing = _known_listing(snapshot)
    try:
        files = select_files(present, wanted, need)
        # What is here may be a second choice, or one of several to choose from.
        ideal = files if listing is None else select_files(listing, wanted, need)
        if is_gguf(files[0]):
            presumed = listing is None and not wanted.gguf
            return Cached(snapshot / files[0], snapshot, (), presumed) if files == ideal else None
        folder = snapshot / wanted.subfolder
        if files[-1].endswith(".index.json") and not all(
            (folder / shard).exists() for shard in layout.weight_files(folder)
        ):
            return None
    except CheckpointError:
        return None
    if listing is None:
        lacking = tuple(_perhaps_lacking(snapshot, wanted.subfolder, need))
    else:
        lacking = tuple(small_files_lacking(snapshot, listing, wanted, need))
    return Cached(folder, snapshot, lacking)


def _perhaps_lacking(snapshot: Path, subfolder: str, need: Need) -> Iterator[str]:
    """With no list of the repository's files: those that could add to what is here."""
    folder = snapshot / subfolder
    names = layout.names_in(folder)
    expected = ["generation_config.json"] if layout.has_weights(names) else []
    if need is not Need.WEIGHTS:
        config = TokenizerConfig(folder)
        expected += ["tokenizer_config.json", "tokenizer.json"]
        if not config.chat_template():
            expected += layout.TEMPLATE_FILES
        if not config.lists_tokens and not config.get("eos_token"):
            expected += ["special_tokens_map.json", "added_tokens.json"]
    known_absent = snapshot.parents[1] / ".no_exist" / snapshot.name / subfolder
    return (name for name in expected if name not in names and not (known_absent / name).exists())
