"""Text as people save it."""

import codecs
import json
from pathlib import Path
from typing import Any, BinaryIO

from glasschat.engine.steps import MAX_INPUT_BYTES, ROLES, Message
from glasschat.weights.atomic import replacing
from glasschat.weights.errors import GlasschatError, UsageError


def read_limited(stream: BinaryIO, name: str, limit: int = MAX_INPUT_BYTES) -> bytes:
    data = stream.read(limit + 1)
    if len(data) > limit:
        raise UsageError(f"{name} is larger than {limit >> 20} MB. Use a part of it.")
    return data


def read_bytes(path: Path, limit: int = MAX_INPUT_BYTES) -> bytes:
    try:
        with path.open("rb") as file:
            return read_limited(file, str(path), limit)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise UsageError(f"Cannot read {path}: {reason}. Check the path.") from error


def decode(data: bytes, name: str) -> str:
    problem = UsageError(f"{name} is not UTF-8 text. Save it with the UTF-8 encoding.")
    if b"\0" in data:  # UTF-16 without a BOM would decode, into nonsense
        raise problem
    try:
        return data.decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError:
        raise problem from None


def read_text(path: Path, limit: int = MAX_INPUT_BYTES) -> str:
    return decode(read_bytes(path, limit), str(path))


def write_bytes(path: Path, data: bytes) -> None:
    try:
        with replacing(path) as file:
            file.write(data)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise GlasschatError(f"Cannot write {path}: {reason}. Choose another place.") from error


def parse_json(text: str, name: object) -> Any:
    try:
        return json.loads(text)
    except RecursionError:
        raise UsageError(f"{name} is nested too deeply to be read. Check the file.") from None
    except ValueError as error:
        raise UsageError(f"{name} is not valid JSON: {error}. Correct it.") from error


def parse_messages(data: Any, name: object) -> list[Message]:
    entries = data.get("messages") if isinstance(data, dict) else data
    shape = 'a JSON list such as [{"role": "user", "content": "Hello"}]'
    if not isinstance(entries, list) or not entries:
        raise UsageError(f"{name} holds no messages. It should be {shape}.")
    messages = []
    for number, entry in enumerate(entries, 1):
        fields = (
            {key.strip().lower(): v for key, v in entry.items()} if isinstance(entry, dict) else {}
        )
        role, content = str(fields.get("role")).strip().lower(), fields.get("content")
        if role not in ROLES or not isinstance(content, str):
            raise UsageError(
                f"Message {number} of {name} needs a role ({', '.join(ROLES)}) and text as its "
                f"content. The file should be {shape}."
            )
        messages.append(Message(role, content))
    return messages


class TextFile:
    """A file being edited. It is saved in the form that it came in."""

    def __init__(self, path: Path) -> None:
        self.path, self._seen = path, b""

    def load(self) -> str:
        self._seen = read_bytes(self.path)
        return decode(self._seen, str(self.path))

    def changed_on_disk(self) -> bool:
        return self.path.is_file() and read_bytes(self.path, 64 * MAX_INPUT_BYTES) != self._seen

    def save(self, text: str) -> None:
        text = text.replace("\n", "\r\n") if b"\r\n" in self._seen else text
        data = text.encode("utf-8-sig" if self._seen.startswith(codecs.BOM_UTF8) else "utf-8")
        write_bytes(self.path, data)
        self._seen = data
