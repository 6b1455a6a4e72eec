"""Paths as people type them: quoted, with a tilde, half finished, several at once, or as globs."""

import glob
import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, count, islice
from pathlib import Path
from typing import NamedTuple

from glasschat.engine.steps import MAX_INPUT_BYTES
from glasschat.engine.text.files import decode, read_bytes, too_large
from glasschat.tui.conversations.attachments import Attachment
from glasschat.weights.common.errors import UsageError
from glasschat.weights.common.paths import expand_home
from glasschat.weights.common.system.shell import ESCAPE, as_word, split_words, with_slashes

MOST_FILES = 200
MOST_FOLDERS = 20_000
MOST_LISTED = 2000  # of one folder's entries


class Entry(NamedTuple):
    name: str  # a folder's ends in a slash
    completed: str  # the whole typed text, with this entry in place of its unfinished end
    size: int | None  # None for a folder


def to_path(typed: str) -> Path:
    """A file dragged onto a terminal arrives in quotes, or with its spaces escaped."""
    name = typed.strip()
    with suppress(ValueError):
        words = split_words(name)
        is_quoted = name.startswith(("'", '"')) or "\\" in name
        if is_quoted and len(words) == 1 and not os.path.lexists(expand_home(name)):
            name = words[0]
    return Path(expand_home(name))


def _names(typed: str) -> list[str]:
    """One name if the whole text is one that exists; or else its words, as a shell reads them."""
    if not os.path.lexists(to_path(typed)):
        with suppress(ValueError):
            return [expand_home(word) for word in split_words(typed)]
    return [str(to_path(typed))]


def _expansions(pattern: str, folders_seen: Iterator[int]) -> Iterator[str]:
    """Goes a folder at a time, so that a huge or circular tree can be given up."""
    head, stars, tail = pattern.partition("**/")
    if not stars:
        yield from glob.iglob(pattern)  # noqa: PTH207  # this one takes absolute patterns
        return
    folders = glob.iglob(head + stars, recursive=True)  # noqa: PTH207
    for folder in folders if head else chain([""], folders):
        if next(folders_seen) > MOST_FOLDERS:
            raise UsageError(f"That searches more than {MOST_FOLDERS:,} folders. Begin further in.")
        yield from _expansions(glob.escape(folder) + tail, folders_seen)


def _matches(pattern: str) -> list[Path]:
    whole = with_slashes(f"{pattern}/*" if pattern.endswith("**") else pattern)
    found: dict[str, Path] = {}  # by its true place, since links may lead to it again
    for name in filter(os.path.isfile, _expansions(whole, count())):
        found.setdefault(os.path.realpath(name), Path(name))
        if len(found) > MOST_FILES:
            break
    if not found:
        raise UsageError(f"No file matches {pattern}. Check the pattern.")
    return sorted(found.values())


def _files(typed: str) -> dict[Path, bool]:
    """Each with whether it was named outright."""
    files: dict[Path, bool] = {}
    for name in _names(typed):
        if glob.escape(name) != name and not os.path.lexists(name):
            files |= {path: files.get(path, False) for path in _matches(name)}
        elif os.path.isdir(name):  # noqa: PTH112  # this one never raises
            raise UsageError(f"{name} is a folder. For its files, write {Path(name, '*')}.")
        elif os.path.exists(name) and not os.path.isfile(name):  # noqa: PTH110, PTH113
            raise UsageError(f"{name} is a pipe or a device. Save its text to a file first.")
        else:
            files[Path(name)] = True
    if len(files) > MOST_FILES:
        raise UsageError(f"That is more than {MOST_FILES} files. Use a narrower pattern.")
    return files


def read_attachments(typed: str) -> tuple[list[Attachment], list[str]]:
    """And the names of the files that a glob matched, but that are not text."""
    files = _files(typed)
    file_names = [path.name for path in files]
    attachments = []
    skipped = []
    size = 0
    for path, named in files.items():
        name = path.name if file_names.count(path.name) == 1 else path.as_posix()
        name = name.encode(errors="replace").decode()
        data = read_bytes(path)
        try:
            attachments.append(Attachment(name, f"{name}:\n{decode(data, str(path))}"))
        except UsageError:
            if named:
                raise
            skipped.append(name)
            continue
        size += len(data)
        if size > MAX_INPUT_BYTES:
            raise too_large("The text of these files", MAX_INPUT_BYTES)
    if not attachments:
        raise UsageError("None of those is a UTF-8 text file. Name one that is.")
    return attachments, skipped


def _unfinished(typed: str) -> tuple[str, str]:
    """The text before the last name, and that name without its quoting."""
    start = 0
    quote = ""
    escaped = False
    name = ""
    for at, character in enumerate(typed):
        if escaped:
            name += character
            escaped = False
        elif character == ESCAPE and not quote:
            escaped = True
        elif character in "'\"" and quote in ("", character):
            quote = "" if quote else character
        elif character == " " and not quote:
            start = at + 1
            name = ""
        else:
            name += character
    return typed[:start], name


def _entries(before: str, name: str, *, escape: bool) -> list[Entry]:
    folder = name[: with_slashes(name).rfind("/") + 1]
    begun = name.removeprefix(folder).casefold()
    entries = []
    with suppress(OSError, ValueError), os.scandir(expand_home(folder) or ".") as listing:
        wanted = (entry for entry in listing if entry.name.casefold().startswith(begun))
        shown = (entry for entry in wanted if begun or not entry.name.startswith("."))
        for entry in islice(shown, MOST_LISTED):
            with suppress(OSError):  # a link that leads nowhere
                size = None if entry.is_dir() else entry.stat().st_size
                label = f"{entry.name}/" if size is None else entry.name
                whole = as_word(folder + label) if escape else folder + label
                entries.append(Entry(label, before + whole, size))
    entries = [entry for entry in entries if entry.name.isprintable()]
    return sorted(entries, key=lambda entry: (entry.size is not None, entry.name.casefold()))


def completions(typed: str, *, several: bool) -> list[Entry]:
    """Folders first. Hidden entries are offered once their dot is typed."""
    if not several:
        return _entries("", typed, escape=False)
    with_spaces = _entries("", typed, escape=True) if " " in typed else []
    return with_spaces or _entries(*_unfinished(typed), escape=True)
