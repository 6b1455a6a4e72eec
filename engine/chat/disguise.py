"""Keeps a control token's spelling in a message from being read as that token.

The spelling goes through the chat template in disguise, and is then encoded as ordinary text.
"""

import re
import secrets
from itertools import groupby
from typing import Any

from glasschat.engine.text.tokenizer import Tokenizer
from glasschat.weights.common.errors import UsageError

MAX_DEPTH = 100  # of a tool call's arguments


class Disguise:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._mark = f"{secrets.randbits(64):020}"  # digits, which no filter of a template changes
        self._disguises = {
            spelling: f"{self._mark}{token:09}" for spelling, token in tokenizer.controls.items()
        }
        self._spellings = {disguise: spelling for spelling, disguise in self._disguises.items()}
        self._disguised = re.compile(rf"{self._mark}\d{{9}}")

    def hide(self, value: Any, depth: int = 0) -> Any:
        """In every string of a JSON value."""
        if depth > MAX_DEPTH:
            raise UsageError(f"A tool or its call is nested over {MAX_DEPTH} deep. Flatten it.")
        if isinstance(value, str):
            return self._tokenizer.control_pattern.sub(lambda m: self._disguises[m[0]], value)
        if isinstance(value, list):
            return [self.hide(item, depth + 1) for item in value]
        if isinstance(value, dict):
            return {self.hide(key): self.hide(item, depth + 1) for key, item in value.items()}
        return value

    def encode(self, rendered: str, *, follows_text: bool) -> tuple[int, ...]:
        """A template's output: its own control tokens are such, and the disguised ones are text."""
        tokenizer = self._tokenizer
        encode = tokenizer.continuation if follows_text else tokenizer.encode
        if self._mark not in rendered:
            return tuple(encode(rendered, controls=True))
        # A stand-in for each disguised stretch shows what the tokenizer does to its edges:
        # a control token may swallow the whitespace beside it, or have a space put after it.
        pieces = re.split(f"({tokenizer.control_pattern.pattern})", rendered)
        hidden = []
        for number, piece in enumerate(pieces):
            if self._mark in piece:
                hidden.append(self._disguised.sub(self._reveal, piece.strip()))
                pieces[number] = piece.replace(piece.strip(), self._mark)
        stretches = iter(hidden)
        ids: list[int] = []
        outline = encode("".join(pieces), controls=True)
        for _, group in groupby(outline, tokenizer.control_ids.__contains__):
            run = list(group)
            before, found, after = tokenizer.decode(run).partition(self._mark)
            ids += tokenizer.continuation(before + next(stretches) + after) if found else run
        return tuple(ids)

    def _reveal(self, match: re.Match[str]) -> str:
        return self._spellings[match[0]]
