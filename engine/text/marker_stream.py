"""Turns a model's own thought markers into the usual tags, as its tokens come."""

import re
from collections.abc import Iterable, Mapping
from enum import Enum, auto
from functools import lru_cache

from glasschat.engine.text.markers import Markers
from glasschat.engine.text.thoughts import CLOSING, OPENING, is_in_thought

# Goes before a control token, to tell it from text with the same spelling. It is not UTF-8.
_CONTROL = b"\xff\xfe\xff"


class Section(Enum):
    START = auto()  # nothing but white space so far
    THOUGHT = auto()
    ANSWER = auto()


def section_after(begun: str) -> Section:
    """Where a reply goes on that has this text already."""
    return Section.THOUGHT if is_in_thought(begun) else Section.ANSWER


class _Expected:
    """The markers that count in one section, each with the section that it leads to, if any."""

    def __init__(self, leads_to: Mapping[bytes, Section | None]) -> None:
        self.leads_to = leads_to
        self.beginnings = {marker[:n] for marker in leads_to for n in range(1, len(marker))}
        self.longest = _any_of(sorted(leads_to, key=len, reverse=True))
        self.first_byte = _any_of({marker[:1] for marker in (*leads_to, _CONTROL)})


def _any_of(spellings: Iterable[bytes]) -> re.Pattern[bytes]:
    return re.compile(b"|".join(map(re.escape, spellings)) or b"(?!)")


@lru_cache(maxsize=16)
def _expected(markers: Markers, controls: frozenset[bytes], section: Section) -> _Expected:
    anywhere = not markers.wording
    leads_to: dict[str, Section | None] = dict.fromkeys(markers.ignored)
    if anywhere or section is Section.START:
        leads_to |= dict.fromkeys((markers.opening, *markers.other_openings), Section.THOUGHT)
    if anywhere or section is Section.THOUGHT:
        leads_to |= dict.fromkeys((markers.closing, *markers.other_closings), Section.ANSWER)
    control = _any_of(controls)
    return _Expected(
        {control.sub(lambda m: _CONTROL + m[0], text.encode()): to for text, to in leads_to.items()}
    )


class MarkerStream:
    """What may be the start of a marker is held back."""

    def __init__(
        self, markers: Markers, controls: frozenset[bytes], section: Section, lead: str = ""
    ) -> None:
        """`controls` are the control tokens in the markers. `lead` goes before the first token."""
        self.section = section
        self._markers = markers
        self._controls = controls
        self._lead = lead.encode()
        self._held = b""
        self._section_has_text = False
        self._past_start = section is not Section.START

    @property
    def holding(self) -> bool:
        return bool(self._held)

    def push(self, piece: bytes) -> bytes:
        self._held += _CONTROL + piece if piece in self._controls else piece
        lead = self._lead
        self._lead = b""
        return lead + self._read(final=False)

    def flush(self) -> bytes:
        """At the reply's end."""
        return self._read(final=True)

    def _read(self, *, final: bool) -> bytes:
        given = b""
        while held := self._held:
            expected = _expected(self._markers, self._controls, self.section)
            ending = self._ending()
            at_ending = bool(ending) and held.rstrip() == ending
            if not final and (held in expected.beginnings or ending.startswith(held) or at_ending):
                break
            if at_ending:
                self._held = b""
            elif marker := expected.longest.match(held):
                self._held = held[marker.end() :]
                given += self._enter(expected.leads_to[marker[0]])
            else:
                given += self._take_text(expected, ending)
        return given

    def _ending(self) -> bytes:
        """What is dropped if nothing follows it."""
        follows_thought = self._past_start and self.section is Section.ANSWER
        return self._markers.answer_closing.encode() if follows_thought else b""

    def _take_text(self, expected: _Expected, ending: bytes) -> bytes:
        """Up to the next place where a marker may begin."""
        held = self._held.removeprefix(_CONTROL)  # out of its place, a marker is text
        stop = len(held)
        if found := expected.first_byte.search(held, 1):
            stop = found.start()
        if ending and (at := held.find(ending[:1], 1, stop)) > 0:
            stop = at
        text = held[:stop]
        self._held = held[stop:]
        if text.strip():
            self._section_has_text = True
            if self.section is Section.START:
                self.section = Section.ANSWER
        return text

    def _enter(self, section: Section | None) -> bytes:
        if section is None:
            return b""
        if section is self.section:
            text = "\n\n" if self._section_has_text else ""
        elif section is Section.THOUGHT:
            text = OPENING
        else:
            text = CLOSING if self.section is Section.THOUGHT else ""
        self.section = section
        self._section_has_text = False
        self._past_start = True
        return text.encode()
