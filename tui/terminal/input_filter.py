"""Takes out of a terminal's input what Textual would misread."""

import re
from collections import deque

from textual import events
from textual.message import Message

ESCAPE = "\x1b"
PASTE_START = "\x1b[200~"
PASTE_END = "\x1b[201~"
PLACEHOLDER = PASTE_START + PASTE_END
# After an Escape, these make chords that Textual has a meaning for. The first go by words.
WORD_CHORDS = "bf\x7f"
KNOWN_CHORDS = WORD_CHORDS + "\t§0123456789-="

_UNFINISHED_SEQUENCE = re.compile(r"\x1b(\[[\d:;]*)?\Z")
# Amid other keys, only the chords that are in use count as chords.
_ESCAPE_OR_ALT_P = re.compile(rf"\x1b(?![\[O{WORD_CHORDS}])p?")
_COMMITTED_TEXT = re.compile(r"(\x1b\[\d*;\d*;)(\d+(?::\d+)+)u")


def _one_character_each(committed: re.Match[str]) -> str:
    """Under the kitty keyboard protocol, an input method sends all its text in one sequence.

    Textual gives up on a sequence after 32 characters.
    """
    start, code_points = committed.groups()
    return "".join(f"{start}{code_point}u" for code_point in code_points.split(":"))


def _alt_key(character: str) -> events.Key:
    name = f"shift+{character.lower()}" if character.isupper() else character
    return events.Key(f"alt+{name}", character)


class InputFilter:
    """Keeps Escape apart from the key after it, and a paste whole.

    Escape and a key are the same two bytes as an Alt chord. Textual takes them for the chord, so
    quick typing loses the Escape. But a terminal writes a chord in one piece, as a read of its
    own. Textual also types out whatever follows an escape character inside a paste.

    So these become events here. An empty paste keeps the place of each among the other keys.
    """

    def __init__(self) -> None:
        self._events: deque[events.Event] = deque()  # one for each placeholder
        self._held = ""  # the end of the last read, whose meaning depends on what follows
        self._pasted: list[str] | None = None

    def restored(self, parsed: Message) -> Message:
        """What Textual has parsed, or the event that it stands for."""
        is_placeholder = isinstance(parsed, events.Paste) and not parsed.text
        return self._events.popleft() if is_placeholder and self._events else parsed

    @property
    def is_waiting(self) -> bool:
        """Whether `flush` is due, if nothing more comes soon."""
        return bool(self._held) and self._pasted is None

    def flush(self) -> str:
        held = self._held
        self._held = ""
        return self._keys(held)

    def feed(self, data: str) -> str:
        """Takes one read, and returns what Textual is to parse in its place."""
        passed = []
        if self.is_waiting and self._held == ESCAPE and not data.startswith(("[", "O")):
            passed.append(self.flush())
        data = self._held + data
        self._held = ""
        if self._pasted is None and re.fullmatch(r"\x1b[^\[O\x1b]", data):
            return "".join([*passed, self._chord(data[1])])
        while data:
            if self._pasted is None:
                text, data = self._read_keys(data)
            else:
                text, data = self._read_paste(self._pasted, data)
            passed.append(text)
        return "".join(passed)

    def _placeholder(self, event: events.Event) -> str:
        self._events.append(event)
        return PLACEHOLDER

    def _chord(self, character: str) -> str:
        if character in KNOWN_CHORDS:
            return ESCAPE + character
        return self._placeholder(_alt_key(character)) if character.isalnum() else character

    def _escape(self, found: re.Match[str]) -> str:
        is_alone = found[0] == ESCAPE
        return self._placeholder(events.Key("escape", ESCAPE) if is_alone else _alt_key("p"))

    def _keys(self, keys: str) -> str:
        return _ESCAPE_OR_ALT_P.sub(self._escape, _COMMITTED_TEXT.sub(_one_character_each, keys))

    def _read_keys(self, data: str) -> tuple[str, str]:
        """What is passed on, and what is left to read."""
        keys, paste_start, rest = data.partition(PASTE_START)
        if paste_start:
            self._pasted = []
        elif unfinished := _UNFINISHED_SEQUENCE.search(keys):
            self._held = unfinished[0]
            keys = keys[: unfinished.start()]
        return self._keys(keys), rest

    def _read_paste(self, pasted: list[str], data: str) -> tuple[str, str]:
        text, paste_end, rest = data.partition(PASTE_END)
        if not paste_end:  # it may be split over two reads
            self._held = text[-len(PASTE_END) :]
            pasted.append(text[: -len(PASTE_END)])
            return "", ""
        self._pasted = None
        whole = "".join([*pasted, text]).replace("\0", "")
        return self._placeholder(events.Paste(whole)), rest
