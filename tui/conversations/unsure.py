"""The words of a reply that the model was least sure of."""

import math
import re
import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from glasschat.engine.steps import Step
from glasschat.engine.text.thought_split import split_thought
from glasschat.tui.markup.inline import UNSPACED

UNSURE_BELOW = 0.2
UNLIKELY = f"under {UNSURE_BELOW:.0%} likely"
# A small model is unsure of one word in four, and so many marks would be noise.
WORDS_PER_MARK = 15
MARKS_IN_A_SHORT_REPLY = 3

_BEGINS_CHARACTER = bytes(not 0x80 <= byte < 0xC0 for byte in range(256))
_UNSPACED_LETTER = re.compile(f"(?![\uac00-\ud7af])[{UNSPACED}]")  # Korean has spaces
# These two read the classes that `_character_class` gives, not the text itself.
_WORD = re.compile(r"[a0][a0m]*+(?:(?:'|(?<=0)\.(?=0))[a0m]++)*+|cm*+")
_PART_OF_A_WORD = re.compile("[a0cm]")


class UnsureWord(NamedTuple):
    index: int  # type: ignore[assignment]  # of its least likely token among the reply's steps
    start: int  # the whole word's characters in the reply's text
    stop: int
    probability: float  # the model's, for that token


def is_surprising(step: Step) -> bool:
    return math.exp(step.logprob) < UNSURE_BELOW


class ReplyText:
    """A reply's text, and which of its characters each token wrote.

    A step's own text can lag behind its token, since half a character or the start of a stop
    string is held back. So tokens are placed by their bytes, wherever those spell the text.
    """

    def __init__(self, steps: Sequence[Step]) -> None:
        self.text = "".join([step.text for step in steps])
        data = self.text.encode(errors="replace")
        pieces = [step.chosen.piece for step in steps]
        spelled = b"".join(pieces)
        start = 0
        if spelled.startswith(b" " + data):  # some tokenizers drop the first space
            start = -1
        elif not spelled.startswith(data):
            pieces = [step.text.encode(errors="replace") for step in steps]
        self._byte_offsets = list(accumulate(map(len, pieces), initial=start))
        self._characters_begun = list(accumulate(data.translate(_BEGINS_CHARACTER), initial=0))

    def span(self, index: int) -> tuple[int, int]:
        """Takes in the whole of a character that the token is only part of."""
        size = len(self._characters_begun) - 1
        first = max(0, self._byte_offsets[index])
        if first >= size:
            return len(self.text), len(self.text)
        stop = min(size, max(first + 1, self._byte_offsets[index + 1]))
        return self._characters_begun[first + 1] - 1, self._characters_begun[stop]


def _character_class(character: str) -> str:
    """A letter is `a`, or `c` in a script without spaces; a digit is `0`, and an accent `m`."""
    if character.isdigit():
        return "0"
    if character.isalnum():
        return "c" if _UNSPACED_LETTER.match(character) else "a"
    if unicodedata.category(character).startswith("M") or character == "\u200c":
        return "m"
    if character in "'’_":
        return "'"
    return "." if character in ".," else " "


def unsure_words(steps: Sequence[Step]) -> list[UnsureWord]:
    """Least certain first. In a script without spaces, a token's characters count as a word."""
    doubts = sorted(
        (step.logprob, index)
        for index, step in enumerate(steps)
        if is_surprising(step) and not step.forced and not step.ends
    )
    if not doubts:
        return []
    reply = ReplyText(steps)
    text = reply.text
    _, answer = split_thought(text)
    classes = text.translate({ord(c): _character_class(c) for c in set(text)})
    words = list(_WORD.finditer(classes, len(text) - len(answer)))
    limit = max(MARKS_IN_A_SHORT_REPLY, len(words) // WORDS_PER_MARK)

    found: list[UnsureWord] = []
    taken = set[int]()
    for logprob, index in doubts:
        start, stop = reply.span(index)
        first = bisect_right(words, start, key=re.Match.end)
        touched = range(first, bisect_left(words, stop, key=re.Match.start))
        if touched and taken.isdisjoint(touched) and _PART_OF_A_WORD.search(classes, start, stop):
            taken.update(touched)
            whole = words[first].start(), words[touched[-1]].end()
            found.append(UnsureWord(index, *whole, math.exp(logprob)))
            if len(found) == limit:
                break
    return found
