"""Between a reply's text, which has the usual tags, and the tokens of a model that has its own."""

from collections.abc import Callable, Sequence

from glasschat.engine.steps import Message, ends_in_begun_reply
from glasschat.engine.text.marker_stream import MarkerStream, Section, section_after
from glasschat.engine.text.markers import TAGS, Markers
from glasschat.engine.text.thought_split import find_thought
from glasschat.engine.text.thoughts import CLOSING, OPENING, opens_thought
from glasschat.engine.text.tokenizer import Tokenizer

_PROMPT_END = 16  # tokens, which hold any marker that opens a thought


class MarkedReply:
    def __init__(self, markers: Markers, tokenizer: Tokenizer, start: Section, lead: str) -> None:
        """`lead` stands in the text for a marker that the template has written."""
        self._markers = markers
        self._tokenizer = tokenizer
        self._start = start
        self._lead = lead
        spelled = " ".join((markers.opening, markers.closing, *markers.ignored))
        self._controls = frozenset(map(str.encode, tokenizer.control_pattern.findall(spelled)))

    def stream(self, written: str) -> MarkerStream:
        """For reading a reply from its first token. `written` is the text that it has already."""
        # A reply that was written after another prompt may not have the lead.
        has_lead = written.startswith(self._lead) or self._lead.startswith(written)
        lead = self._lead if has_lead else ""
        return MarkerStream(self._markers, self._controls, self._start, lead)

    def spell(self, text: str, section: Section, plain: Callable[[str], list[int]]) -> list[int]:
        """The tokens that add `text` in that section. `plain` spells text that has no tags."""
        markers = self._markers
        if section is Section.START and opens_thought(text):
            rest = text.lstrip().removeprefix(OPENING)
            return self._marker(markers.opening) + self.spell(rest, Section.THOUGHT, plain)
        if section is Section.THOUGHT and CLOSING in text:
            found = find_thought(OPENING + text)
            assert found is not None
            return plain(found.thought) + self._marker(markers.closing) + plain(found.answer)
        return plain(text)

    def spell_opening(self, text: str, plain: Callable[[str], list[int]]) -> list[int]:
        """The tokens that begin a reply with `text`. With no thought in it, it is the answer."""
        in_thought = self._start is Section.THOUGHT
        if in_thought and not self._lead:  # the prompt ends in a begun reply
            return self.spell(text, self._start, plain)
        if self._start is Section.ANSWER:
            return plain(text)
        if find_thought(text) is None:
            return self._marker(self._markers.to_answer(in_thought=in_thought)) + plain(text)
        rest = text.lstrip().removeprefix(OPENING)
        if in_thought:
            rest = rest.removeprefix(self._lead.removeprefix(OPENING))
            return self.spell(rest, Section.THOUGHT, plain)
        return self.spell(OPENING + rest, Section.START, plain)

    def _marker(self, marker: str) -> list[int]:
        return self._tokenizer.continuation(marker, controls=True)


def marked_reply(
    markers: Markers, tokenizer: Tokenizer, messages: Sequence[Message], prompt_ids: Sequence[int]
) -> MarkedReply | None:
    """None where the reply's tokens spell its text as they are."""
    last = messages[-1]
    prompt_end = tokenizer.decode(prompt_ids[-_PROMPT_END:])
    lead = ""
    if ends_in_begun_reply(messages) and (last.content or last.reasoning):
        start = section_after(last.content)
    elif markers.opened_by(prompt_end):
        start = Section.THOUGHT
        lead = OPENING + prompt_end.removeprefix(prompt_end.rstrip())
    else:
        start = Section.START
    if markers == TAGS and not lead:
        return None
    return MarkedReply(markers, tokenizer, start, lead)
