"""Corrections to how Textual reads a terminal's bytes. It has no setting for any of them."""

import re
from collections.abc import Iterator

from textual import _xterm_parser, events
from textual.drivers import linux_driver
from textual.message import Message

ESCAPE = "\x1b"
PASTE_START = "\x1b[200~"
PASTE_END = "\x1b[201~"
MARK_LENGTH = len(PASTE_START)
# After an Escape that begins neither a sequence nor a chord that is in use; and after alt+p.
KEY_BOUNDARY = re.compile(r"(?<=\x1b)(?=[^\[O\x1bbfp\x7f])|(?<=\x1bp)")


class KeyParser(_xterm_parser.XTermParser):
    """Keeps Escape apart from the key after it, and a paste whole.

    Escape and a key are the same two bytes as an Alt chord. Textual takes them for the chord, so
    quick typing loses the Escape. But a terminal writes a chord in one piece, as a read of its
    own. Textual also types out whatever follows an escape character inside a paste.
    """

    _recent = ""  # the last few characters, since a paste's mark may be split over two reads
    _pasted: list[str] | None = None

    def feed(self, data: str) -> Iterator[Message]:
        if not data:
            yield from super().feed(data)
        is_chord = len(data) == 2 and data[0] == ESCAPE and data[1] not in f"[O{ESCAPE}"
        while data:
            mark = PASTE_START if self._pasted is None else PASTE_END
            earlier = self._recent
            found = (earlier + data).find(mark)
            length = len(data) if found < 0 else found + MARK_LENGTH - len(earlier)
            part, data = data[:length], data[length:]
            self._recent = (earlier + part)[1 - MARK_LENGTH :]
            if self._pasted is None:
                yield from self._keys(part, is_chord, follows_escape=earlier.endswith(ESCAPE))
                self._pasted = None if found < 0 else []
            else:
                self._pasted.append(part)
                if found >= 0:
                    yield self._paste("".join(self._pasted).removesuffix(PASTE_END))

    def _keys(self, data: str, is_chord: bool, *, follows_escape: bool) -> Iterator[Message]:
        if follows_escape and data[0] not in "[O":
            yield from self._end_sequence()
        first, *rest = [data, ""] if is_chord else KEY_BOUNDARY.split(data)
        yield from super().feed(first)
        for part in rest:
            yield from self._end_sequence()
            yield from super().feed(part) if part else ()  # nothing would mean the input's end

    def _end_sequence(self) -> Iterator[Message]:
        if self._timeout_time is not None:
            self._timeout_time = 0
            yield from self.tick()

    def _paste(self, text: str) -> events.Paste:
        list(super().feed(PASTE_END))  # it has seen the start, and nothing since
        self._pasted = None
        return events.Paste(text.replace("\0", ""))


def correct_key_parsing() -> None:
    linux_driver.XTermParser = KeyParser  # type: ignore[attr-defined]
    # Under the kitty keyboard protocol, an input method sends all the characters that it commits
    # in one sequence. Textual gives up on a sequence after 32 characters.
    _xterm_parser._MAX_SEQUENCE_SEARCH_THRESHOLD = 4096
