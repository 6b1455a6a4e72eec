"""The text that a command is given: its argument, its files and its standard input."""

import json
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from glasschat.engine.steps import MAX_INPUT_BYTES, Message, Prompt, check_text
from glasschat.engine.text import files
from glasschat.engine.text.message_files import read_prompt
from glasschat.tui.conversations.attachments import Attachment, Draft
from glasschat.weights.common.errors import UsageError
lazy from glasschat.engine.chat.turns import parse_tools
lazy from glasschat.engine.tools.definitions import read_tools

STANDARD_INPUT = Path("-")


@contextmanager
def open_source(path: Path) -> Iterator[tuple[BinaryIO, str]]:
    """A file or standard input, and its name for messages."""
    if path != STANDARD_INPUT:
        with files.opened(path) as file:
            yield file, str(path)
    elif sys.stdin is None:
        raise UsageError("Standard input is closed. Name a file instead.")
    else:
        yield sys.stdin.buffer, "standard input"


def read_source(path: Path, limit: int = MAX_INPUT_BYTES) -> str:
    with open_source(path) as (stream, name):
        return files.decode(files.read_limited(stream, name, limit), name)


def read_tools_file(path: Path) -> str:
    """The list as JSON. The file may also be a request, with the list as its `tools`."""
    tools = parse_tools(read_source(path))
    listed = tools.get("tools") if isinstance(tools, dict) else tools
    read_tools(listed)
    return json.dumps(listed, ensure_ascii=False)


def read_draft(text: str | None, paths: Sequence[Path]) -> Draft:
    """The argument, each file, and then whatever is piped in, with a blank line between.

    A message begins with its attachments, so only files that come first count as attached.
    """
    if text == "-":
        text = None
        paths = [STANDARD_INPUT, *paths]
    if sys.stdin is not None and not sys.stdin.isatty():
        paths = [*paths, STANDARD_INPUT]  # nothing is left in it, if it has been named already
    draft = Draft(text or "")
    for path in paths:
        content = read_source(path)
        if content and not draft.text and path != STANDARD_INPUT:
            draft = draft.then(Draft(attachments=(Attachment(path.name, content),)))
        else:
            draft = draft.then(Draft(content))
        check_text(draft.message)
    return draft


def required(text: str) -> str:
    if not text:
        raise UsageError(
            "The prompt is empty. Give some text as an argument, with -f FILE or on standard input."
        )
    return text


def read_input(text: str | None, paths: Sequence[Path]) -> str:
    return required(read_draft(text, paths).message)


def read_chat(
    text: str | None, paths: Sequence[Path], message_files: Sequence[Path]
) -> tuple[Prompt, Draft]:
    """The files' messages in order, and then any text as the user's. A raw export is its text.

    Also returns that last text by itself.
    """
    messages: list[Message] = []
    for path in message_files:
        with open_source(path) as (stream, name):
            read = read_prompt(stream, name)
        if not isinstance(read, str):
            messages += read
        elif len(message_files) == 1:
            added = read_draft(text, paths)
            return read + added.message, added
        else:
            raise UsageError(f"{name} is an exported raw text, not a chat. Give it alone.")
    added = read_draft(text, paths)
    if added.message or not message_files:
        messages.append(Message("user", required(added.message)))
    return messages, added


def read_text_or_chat(
    text: str | None, paths: Sequence[Path], message_files: Sequence[Path]
) -> Prompt:
    """A text is taken as it is, unless it follows messages."""
    return read_chat(text, paths, message_files)[0] if message_files else read_input(text, paths)
