"""What the list of models says of a folder or file. It is worked out once, and kept on disk."""

import json
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from glasschat import engine, weights
from glasschat.weights import disk_cache
from glasschat.weights.common.errors import GlasschatError
from glasschat.weights.files import stamp
from glasschat.weights.formats import layout
from glasschat.weights.spec import Kind
lazy from glasschat.engine.footprint import (
    default_context,
    footprint,
    precisions_of,
    usual_precision,
)
lazy from glasschat.weights.checkpoint import open_checkpoint
lazy from glasschat.weights.gguf_checkpoint import has_chat_template


class Facts(NamedTuple):
    size: int  # 0 where it was not measured
    chat: bool | None
    footprints: dict[str, int]  # bytes by precision, the usual one first; empty for a GGUF file
    kind: Kind = "decoder"


def read_facts(place: Path) -> Facts | None:
    """None if it cannot be read. Nothing is downloaded."""
    with suppress(GlasschatError, OSError):
        files = sorted(filter(Path.is_file, place.iterdir())) if place.is_dir() else [place]
        key = disk_cache.digest(stamp(*files), _code_stamp())
        entry = disk_cache.folder("listed") / disk_cache.digest(str(place.absolute()))
        if content := disk_cache.read(entry):
            stored_key, facts = json.loads(content)
            if stored_key == key:
                return Facts(*facts)
        facts = _examine(place)
        disk_cache.write(entry, json.dumps([key, facts]).encode())
        return facts
    return None


@cache
def _code_stamp() -> str:
    """Another release may judge the same files differently."""
    packages = (Path(package.__path__[0]) for package in (engine, weights))
    return stamp(*sorted(file for package in packages for file in package.rglob("*.py")))


def _examine(place: Path) -> Facts:
    if not place.is_dir():
        return Facts(0, has_chat_template(place), {})
    if layout.is_adapter(layout.names_in(place)):  # opening it could download its base model
        return Facts(0, None, {})
    checkpoint = open_checkpoint(place)
    context = default_context(checkpoint.spec)
    precisions = (usual_precision(checkpoint), *precisions_of(checkpoint.spec)[1:])
    footprints = {precision: footprint(checkpoint, precision, context) for precision in precisions}
    chat = checkpoint.text.chat_template is not None
    return Facts(checkpoint.size, chat, footprints, checkpoint.spec.kind)
