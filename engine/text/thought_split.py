"""Tells a reasoning model's thought from its answer."""

import re
from typing import NamedTuple

from glasschat.engine.text.thoughts import CLOSING, OPENING, opens_thought

# Code is matched so that the tags in it are passed over.
_CODE_OR_TAG = re.compile(
    r"(?P<fence>`{3,}+|(?<!~)~~~(?=\w*\n))[^`~\n]*+\n(?s:.*?)(?:(?P=fence)|\Z)|`++[^`\n]*+`*|</?think>"
)
_WITHIN_A_SENTENCE = re.compile(r"(?:[\w,:=] |\n {4,}|\t|[(\[])\Z")
_SENTENCE_GOES_ON = re.compile(r" [a-z]|[.,;:)\]]|['\"”’](?!\w)")
_NEARBY = 40  # characters


class Thought(NamedTuple):
    thought: str
    answer: str
    closed: bool


def _is_mentioned(text: str, tag: re.Match[str]) -> bool:
    before = _WITHIN_A_SENTENCE.search(text, max(0, tag.start() - _NEARBY), tag.start())
    return bool(before or _SENTENCE_GOES_ON.match(text, tag.end()))


def _closing_tag(text: str) -> int | None:
    if CLOSING not in text:
        return None
    for found in _CODE_OR_TAG.finditer(text):
        if found[0] == CLOSING and not _is_mentioned(text, found):
            return found.start()
        if found[0] == OPENING:  # the next closing tag is that one's
            return None
    return None


def find_thought(text: str) -> Thought | None:
    """Where a server's template opened the thought, only its end is marked."""
    opened = opens_thought(text)
    rest = text.lstrip().removeprefix(OPENING) if opened else text
    end = _closing_tag(rest)
    if end is None and opened and CLOSING in rest:  # in doubt, hide the least
        end = rest.index(CLOSING)
    if end is not None:
        return Thought(rest[:end], rest[end + len(CLOSING) :], closed=True)
    if opened and not _SENTENCE_GOES_ON.match(rest):
        return Thought(rest, "", closed=False)
    return None


def split_thought(text: str) -> tuple[str | None, str]:
    """The thought, trimmed for showing, and the answer."""
    found = find_thought(text)
    return (found.thought.strip(), found.answer) if found else (None, text)


def thought_and_answer(text: str, reasoning: str) -> tuple[str | None, str]:
    """Where a message brings its reasoning apart, its text is all answer."""
    return (reasoning.strip(), text) if reasoning else split_thought(text)


def says_the_same(first: str, second: str) -> bool:
    """A template that opens the thought may add white space to a text, or an empty thought."""

    def said(text: str) -> tuple[str, str]:
        thought, answer = split_thought(text)
        return thought or "", answer.lstrip()

    return said(first) == said(second)
