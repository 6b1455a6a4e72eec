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
    TO_DOWNLOAD,
    Listed,
    downloaded_repos,
    find_offline,
    gguf_files,
)
from glasschat.weights.sources.locate import locate_offline
from glasschat.weights.sources.names import gguf_parts, parse_hub_id, same_model, short_name
from glasschat.weights.sources.ollama import read_manifest
from glasschat.weights.sources.recommended import RECOMMENDED, Recommended

# A model that has not been opened is judged by its size: this much more goes to its cache.
CACHE_ALLOWANCE = 1.3
MEGABYTE = 10**6


def list_models(current: ModelOptions | None = None, free: int | None = None) -> list[Available]:
    """`current` is marked, and added if need be. Each is judged against `free` bytes of memory."""
    if free is None:
        free = free_memory()
    listed = sorted(_downloaded_repos(), key=lambda entry: entry.size)
    listed += gguf_files()
    recommendations = {_entry_for(model, listed): model for model in RECOMMENDED}
    listed += [entry for entry in recommendations if entry not in listed]
    chosen = None
    if current and current.server is None:
        chosen = _find_current(current.full_name, listed)
        if chosen not in listed:
            listed.insert(0, chosen)
    models = [
        _describe(entry, recommendations.get(entry), free)._replace(current=entry is chosen)
        for entry in listed
    ]
    suggested = _largest_that_fit(models)
    return [model._replace(suggested=model in suggested) for model in models]


def _entry_for(recommended: Recommended, listed: list[Listed]) -> Listed:
    """Its entry among those that are here, or else a new one."""
    name = recommended.model
    with suppress(GlasschatError, OSError):
        cached = find_offline(parse_hub_id(name))
        if cached and (entry := _entry_at(cached.place, listed)):
            return entry
    return Listed(name, name, TO_DOWNLOAD, recommended.download_mb * MEGABYTE)


def _entry_at(place: Path, listed: list[Listed]) -> Listed | None:
    return next((entry for entry in listed if entry.place and entry.place.samefile(place)), None)


def _largest_that_fit(models: list[Available]) -> list[Available]:
    """One chat model for each way of being checked."""
    fitting = [model for model in models if model.checked_on and model.chat and model.fit == "fits"]
    by_memory = sorted(fitting, key=lambda model: model.memory)
    return list({model.checked_on: model for model in by_memory}.values())


def _downloaded_repos() -> Iterator[Listed]:
    for repo, folder in downloaded_repos():
        facts = read_facts(folder)
        if facts and facts.footprints:  # neither unsupported nor an adapter
            licence = _stated_licence(folder / "README.md") or ""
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
        if entry := _entry_at(place, listed):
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


def _describe(entry: Listed, recommended: Recommended | None, free: int) -> Available:
    facts = read_facts(entry.place) if entry.place else None
    size = entry.size
    if facts and facts.footprints:
        size = facts.size
        fit, memory = _fit(facts.footprints, free)
    elif size:
        memory = recommended.memory_mb * MEGABYTE if recommended else round(size * CACHE_ALLOWANCE)
        fit = "fits" if memory <= free else "may not fit"
    else:
        memory = 0
        fit = ""
    model = Available(
        entry.name,
        entry.model,
        entry.source,
        size,
        entry.licence,
        fit,
        chat=facts.chat if facts else None,
        downloaded=entry.place is not None,
        memory=memory,
        estimated=not (facts and facts.footprints),
        kind=facts.kind if facts else "decoder",
    )
    if recommended is None:
        return model
    return model._replace(
        licence=model.licence or recommended.licence,
        chat=model.chat if model.downloaded else recommended.chat,
        checked_on=recommended.checked_on,
    )


def _fit(footprints: dict[str, int], free: int) -> tuple[str, int]:
    """The verdict, and the bytes that it rests on."""
    usual = next(iter(footprints))
    for precision, needed in footprints.items():
        if needed <= free:
            return "fits" if precision == usual else f"fits at {precision}", needed
    return "too large", min(footprints.values())
