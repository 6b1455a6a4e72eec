"""The last resort for conversations that could not be saved: the terminal, and a private file."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from glasschat.tui.conversations import exchange
from glasschat.tui.conversations.database import store_path
from glasschat.tui.conversations.tree import Conversation
from glasschat.tui.text import safe, speaker
from glasschat.weights.common.paths import expand_home


def rescue(conversations: Sequence[Conversation], problem: str) -> str:
    """Returns the text to print. The file is named last, where the eye falls."""
    parts = [f"glasschat: {problem} This was not saved:"]
    for conversation in conversations:
        parts += _all_text(conversation)
    if file := _write_export(conversations):
        parts.append(f"All of it is also in {file}, which `glasschat history import` reads.")
    return safe("\n\n".join(parts))


def _all_text(conversation: Conversation) -> Iterator[str]:
    yield f"=== {conversation.label} ==="
    if conversation.system:
        yield f"{speaker('system', '')}\n{conversation.system}"
    numbers = {node: number for number, node in enumerate(conversation.walk(), 1)}
    for node, number in numbers.items():
        after = f", after {numbers[node.parent]}" if node.parent in numbers else ""
        yield f"[{number}{after}] {exchange.message_text(node)}"
        if node.rest:
            yield f"[{number}, the rest of the text]\n{node.rest}"
    if conversation.document:
        yield f"Document\n{conversation.document}"
    if conversation.draft:
        yield f"Draft\n{conversation.draft}"


def _folders() -> Iterator[str | None]:
    yield str(store_path().parent)
    yield None  # the temporary folder
    yield expand_home("~")


def _write_export(conversations: Sequence[Conversation]) -> Path | None:
    for folder in _folders():
        with suppress(OSError):
            return _write_in(folder, conversations)
    return None


def _write_in(folder: str | None, conversations: Sequence[Conversation]) -> Path:
    descriptor, name = tempfile.mkstemp(".json", "glasschat-unsaved-", folder)  # mode 0600
    try:
        with os.fdopen(descriptor, "w", encoding="utf-8", newline="") as file:
            for conversation in conversations:
                file.write(exchange.to_json(conversation.duplicate()))
            file.flush()
            os.fsync(descriptor)
    except OSError:
        Path(name).unlink()
        raise
    return Path(name)
