"""Reads the pieces that a call is made of. What does not fit raises `ValueError`."""

import json
import re
from collections.abc import Iterator
from typing import Any

from glasschat.engine.tools.definitions import NAME

GEMMA_QUOTE = '<|"|>'
_SPACE = re.compile(r"\s*")
_BARE_KEY = re.compile(r"[^\s:=,(){}]+(?: [^\s:=,(){}]+)*")
# LFM2's templates escape no quote, so one ends a string only where a string can end.
_QUOTED = re.compile(r"""(['"])((?:\\.|[^\\])*?)\1(?=\s*(?:[,:)\]}]|\Z))""", re.DOTALL)
_ESCAPE = re.compile(r"""(?:\\u[0-9a-fA-F]{4})+|\\[bfnrt/\\'"]""")
_PYTHON_CONSTANTS = {"True": True, "False": False, "None": None}
_JSON = json.JSONDecoder(strict=False)  # models put real line breaks in strings


class Scanner:
    def __init__(self, text: str, position: int = 0) -> None:
        self.text = text
        self.position = position

    def _skip_space(self) -> None:
        gap = _SPACE.match(self.text, self.position)
        self.position = gap.end() if gap else self.position

    def at_end(self) -> bool:
        self._skip_space()
        return self.position == len(self.text)

    def take(self, literal: str) -> bool:
        """Passes it if it comes next. White space around it makes no difference."""
        self._skip_space()
        found = self.text.startswith(literal.strip(), self.position)
        if found:
            self.position += len(literal.strip())
        return found

    def expect(self, literal: str) -> None:
        if not self.take(literal):
            raise ValueError(f"expected {literal}")

    def match(self, pattern: re.Pattern[str]) -> re.Match[str]:
        self._skip_space()
        if not (found := pattern.match(self.text, self.position)):
            raise ValueError(f"expected {pattern.pattern}")
        self.position = found.end()
        return found

    def name(self) -> str:
        return self.match(NAME)[0]

    def until(self, ending: str) -> str:
        stop = self.text.index(ending, self.position)
        text = self.text[self.position : stop]
        self.position = stop + len(ending)
        return text

    def json(self) -> Any:
        self._skip_space()
        value, self.position = _JSON.raw_decode(self.text, self.position)
        return value

    def value(self) -> Any:
        """As JSON, Python or Gemma writes it. Templates mix them."""
        if self.take("{"):
            return self.members(":", "}")
        if self.take("["):
            return [self.value() for _ in self._items("]")]
        if self.take(GEMMA_QUOTE):
            return self.until(GEMMA_QUOTE)
        if self.text.startswith(("'", '"'), self.position):
            return _ESCAPE.sub(_unescaped, self.match(_QUOTED)[2])
        for spelling, constant in _PYTHON_CONSTANTS.items():
            if self.take(spelling):
                return constant
        return self.json()

    def members(self, equals: str, closing: str) -> dict[str, Any]:
        members = {}
        for _ in self._items(closing):
            quoted = self.text.startswith(("'", '"', GEMMA_QUOTE), self.position)
            key = self.value() if quoted else self.match(_BARE_KEY)[0]
            self.expect(equals)
            members[key] = self.value()
        return members

    def _items(self, closing: str) -> Iterator[None]:
        """Pauses before each item of a list with commas."""
        while not self.take(closing):
            yield
            if not self.take(","):
                self.expect(closing)
                return


def _unescaped(escape: re.Match[str]) -> str:
    return "'" if escape[0] == r"\'" else str(json.loads(f'"{escape[0]}"'))
