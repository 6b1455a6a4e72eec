"""The models that a person could choose, and whether each would fit in memory."""

import re
from collections.abc import Iterator
from contextlib import suppress

from glasschat.engine.footprint import default_context, footprint, free_memory, usual_precision
from glasschat.engine.options import Available
from glasschat.weights.checkpoint import open_checkpoint
from glasschat.weights.errors import GlasschatError
from glasschat.weights.sources.catalogue import RECOMMENDED, downloaded_folders, gguf_files

# A model that has not been opened is judged by its size: this much more goes to its cache.
CACHE_ALLOWANCE = 1.3


def _downloaded(free: int) -> Iterator[Available]:
    licences = {listed.model: listed.licence for listed in RECOMMENDED}
    for repo, spec in downloaded_folders():
        with suppress(GlasschatError, OSError):
            checkpoint = open_checkpoint(repo)
            usual, context = usual_precision(checkpoint), default_context(spec)
            fitting = [p for p in (usual, "q8", "q4") if footprint(checkpoint, p, context) <= free]
            fit = (
                "too large"
                if not fitting
                else "fits"
                if fitting[0] == usual
                else f"fits at {fitting[0]}"
            )
            card = checkpoint.files[0].with_name("README.md")
            stated = (
                re.search(r"^license: *(\S+)", card.read_text(errors="replace"), re.M)
                if card.exists()
                else None
            )
            licence = stated[1] if stated else licences.get(repo, "")
            yield Available(repo, repo, "Hugging Face", checkpoint.size, licence, fit)


def list_models() -> list[Available]:
    free = free_memory()
    found = list(_downloaded(free))
    present = {model.model for model in found}
    for listed in (*gguf_files(), *RECOMMENDED):
        if listed.model not in present:
            fit = "fits" if listed.size * CACHE_ALLOWANCE <= free else "may not fit"
            found.append(Available(*listed, fit))
    return found
