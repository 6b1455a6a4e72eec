"""The models that a person could choose, and whether each would fit in memory."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from glasschat.engine.machine import free_memory
from glasschat.engine.model_facts import read_facts
from glasschat.engine.options import Available, ModelOptions
from glasschat.weights.common.errors import GlasschatError
from glasschat.weights.sources.catalogue import (
    RECOMMENDED,
    TO_DOWNLOAD,
    Listed,
    downloaded_repos,
    gguf_files,
)
from glasschat.weights.sources.locate import locate_offline
from glasschat.weights.sources.names import gguf_parts, same_model, short_name
from glasschat.weights.sources.ollama import read_manifest

# A model that has not been opened is judged by its size: this much more goes to its cache.
CACHE_ALLOWANCE = 1.3


def list_models(current: ModelOptions | None = None, free: int | None = None) -> list[Available]:
    """`current` is marked, and added if need be. Each is judged against `free` bytes of memory."""
    if free is None:
        free = free_memory()
    listed = sorted(_downloaded_repos(), key=lambda entry: entry.size)
    present = {entry.model for entry in listed}
    listed += gguf_files()
    listed += [entry for entry in RECOMMENDED if entry.model not in present]
    chosen = None
    if current and current.server is None:
        chosen = _find_current(current.full_name, listed)
        if chosen not in listed:
            listed.insert(0, chosen)
    return [_describe(entry, free)._replace(current=entry is chosen) for entry in listed]


def _downloaded_repos() -> Iterator[Listed]:
    licences = {listed.model: listed.licence for listed in RECOMMENDED}
    for repo, folder in downloaded_repos():
        facts = read_facts(folder)
        if facts and facts.footprints:  # neither unsupported nor an adapter
            licence = _stated_licence(folder / "README.md") or licences.get(repo, "")
            yield Listed(repo, repo, "Hugging Face", facts.size, licence, folder)


def _stated_licence(card: Path) -> str | None:
    with suppress(OSError):
        if stated := re.search(r"^license: *(\S+)", card.read_text(errors="replace"), re.M):
            return stated[1]
    return None


def _find_current(name: str, listed: list[Listed]) -> Listed:
    """Its entry in the list, or else a new one."""
    try:
        place = locate_offline(name)
        if place is None:
            remote = (e for e in listed if e.place is None and same_model(e.model, name))
            return next(remote, Listed(name, name, TO_DOWNLOAD, 0))
        for entry in listed:
            if entry.place and entry.place.samefile(place):
                return entry
        if place.is_dir():
            return Listed(short_name(place), name, "folder", 0, place=place)
        return Listed(short_name(place), name, "file", _gguf_size(place), place=place)
    except GlasschatError, OSError:
        return Listed(name, name, "not found", 0)


def _gguf_size(path: Path) -> int:
    if manifest := read_manifest(path):
        return manifest.blob("model").stat().st_size
    return sum(path.with_name(part).stat().st_size for part in gguf_parts(path.name))


def _describe(entry: Listed, free: int) -> Available:
    facts = read_facts(entry.place) if entry.place else None
    size = entry.size
    if facts and facts.footprints:
        size = facts.size
        fit, memory = _fit(facts.footprints, free)
    elif size:
        memory = round(size * CACHE_ALLOWANCE)
        fit = "fits" if memory <= free else "may not fit"
    else:
        memory = 0
        fit = ""
    return Available(
        entry.name,
        entry.model,
        entry.source,
        size,
        entry.licence,
        fit,
        chat=facts.chat if facts else entry.chat,
        downloaded=entry.place is not None,
        memory=memory,
        estimated=not (facts and facts.footprints),
    )


def _fit(footprints: dict[str, int], free: int) -> tuple[str, int]:
    """The verdict, and the bytes that it rests on."""
    usual = next(iter(footprints))
    for precision, needed in footprints.items():
        if needed <= free:
            return "fits" if precision == usual else f"fits at {precision}", needed
    return "too large", min(footprints.values())
