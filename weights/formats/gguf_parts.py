"""The files of a GGUF model, which `llama-gguf-split` may have cut into several."""

import re
from pathlib import Path

from glasschat.weights.common.errors import CheckpointError
from glasschat.weights.formats.gguf_header import Header, Keys, read_header

MAX_PARTS = 99_999
_PART_NAME = re.compile(r"(.*)-\d{5}-of-\d{5}\.gguf", re.DOTALL)


def first_part(path: Path) -> Header:
    """Given any part, the header of the one that holds the settings and the vocabulary."""
    given = read_header(path)
    return _read_part(given, 0) if _count(given) > 1 else given


def all_parts(first: Header) -> list[Header]:
    parts = [first, *(_read_part(first, number) for number in range(1, _count(first)))]
    names = [name for part in parts for name in part.tensors]
    expected = first.fields.get("split.tensors.count", len(names))
    if len(parts) > 1 and not len(set(names)) == len(names) == expected:
        raise _mixed(first.path)
    return parts


def shared_name(path: Path) -> str:
    """What the names of a split model's parts begin with; nothing, for any other name."""
    match = _PART_NAME.fullmatch(path.name)
    return match[1] if match else ""


def _count(header: Header) -> int:
    keys = Keys(header, "split.")
    return keys.size("count", most=MAX_PARTS) if keys.get("count") else 1


def _read_part(given: Header, number: int) -> Header:
    if given.fields.get("split.no") == number:
        return given
    count = _count(given)
    ending = f"-{number + 1:05}-of-{count:05}.gguf"
    if not shared_name(given.path):
        raise CheckpointError(
            f"{given.path} is one of {count} parts of a model, and its name does not lead to "
            f"the others. Give the parts back their names, such as NAME{ending}."
        )
    path = given.path.with_name(shared_name(given.path) + ending)
    if not path.exists():
        raise CheckpointError(
            f"The model is split into {count} files, and {path} is missing. Download it too."
        )
    part = read_header(path)
    if part.fields.get("split.no") != number or _count(part) != count:
        raise _mixed(path)
    return part


def _mixed(path: Path) -> CheckpointError:
    return CheckpointError(
        f"{path} and the parts beside it do not make up one model. Download them all again."
    )
