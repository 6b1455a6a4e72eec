"""The models that a person could choose, and whether each would fit in memory."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from glasschat.engine.footprint import default_context, footprint, free_memory, usual_precision
from glasschat.engine.options import Available
from glasschat.weights.checkpoint import Checkpoint, open_checkpoint
from glasschat.weights.common.errors import GlasschatError
from glasschat.weights.sources.catalogue import RECOMMENDED, downloaded_repos, gguf_files

# A model that has not been opened is judged by its size: this much more goes to its cache.
CACHE_ALLOWANCE = 1.3


def _downloaded(free: int) -> Iterator[Available]:
    licences = {listed.model: listed.licence for listed in RECOMMENDED}
    for repo, folder, _ in downloaded_repos():
        with suppress(GlasschatError, OSError):
            checkpoint = open_checkpoint(folder)
            licence = _stated_licence(folder / "README.md") or licences.get(repo, "")
            fit = _fit(checkpoint, free)
            yield Available(repo, repo, "Hugging Face", checkpoint.size, licence, fit)


def _fit(checkpoint: Checkpoint, free: int) -> str:
    usual = usual_precision(checkpoint)
    for precision in (usual, "q8", "q4"):
        if footprint(checkpoint, precision, default_context(checkpoint.spec)) <= free:
            return "fits" if precision == usual else f"fits at {precision}"
    return "too large"


def _stated_licence(card: Path) -> str | None:
    if not card.exists():
        return None
    stated = re.search(r"^license: *(\S+)", card.read_text(errors="replace"), re.M)
    return stated[1] if stated else None


def list_models() -> list[Available]:
    free = free_memory()
    found = sorted(_downloaded(free), key=lambda model: model.size)
    present = {model.model for model in found}
    for listed in (*gguf_files(), *RECOMMENDED):
        if listed.model not in present:
            fit = "fits" if listed.size * CACHE_ALLOWANCE <= free else "may not fit"
            found.append(Available(*listed, fit))
    return found
