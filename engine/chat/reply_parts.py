"""Takes a reply apart as it streams: its reasoning, its answer and its tool calls."""

from typing import NamedTuple

from glasschat.engine.steps import ToolCall
from glasschat.engine.text.marker_stream import Section
from glasschat.engine.text.stream import open_end
from glasschat.engine.text.thoughts import CLOSING, OPENING
from glasschat.engine.tools.use import ToolUse


class Parts(NamedTuple):
    reasoning: str = ""
    content: str = ""
    tool_calls: tuple[ToolCall, ...] = ()


class ReplySplitter:
    """Where the text is cut makes no difference. Calls come whole, at the end."""

    def __init__(self, section: Section, tools: ToolUse | None = None) -> None:
        self._section = section
        self._tools = tools
        self._openings = tools.format.openings(tools.tools) if tools else []
        self._held = ""
        self._after_tag = False  # white space that follows a thought's tag is dropped
        self._answered = False
        self._in_calls = False

    def push(self, text: str, *, final: bool = False) -> Parts:
        self._held += text
        if self._section is Section.START:
            self._leave_start(final=final)
        reasoning = self._thought(final=final) if self._section is Section.THOUGHT else ""
        if self._section is not Section.ANSWER:
            return Parts(reasoning)
        content = "" if self._in_calls else self._answer(final=final)
        if not (final and self._tools and self._in_calls):
            return Parts(reasoning, content)
        rest, calls = self._tools.read(self._held.lstrip())
        if not calls:
            return Parts(reasoning, content + self._held)
        gap = self._held.removesuffix(self._held.lstrip()) if self._answered else ""
        return Parts(reasoning, content + (gap + rest.strip()).rstrip(), tuple(calls))

    def _enter(self, section: Section, text: str) -> None:
        self._section = section
        self._held = text
        self._after_tag = True

    def _leave_start(self, *, final: bool) -> None:
        text = self._held.lstrip()
        if text.startswith(OPENING):
            self._enter(Section.THOUGHT, text.removeprefix(OPENING))
        elif final or not OPENING.startswith(text):
            self._section = Section.ANSWER

    def _trim(self) -> None:
        if self._after_tag:
            self._held = self._held.lstrip()
            self._after_tag = not self._held

    def _give(self, length: int) -> str:
        """So much of what is held, less the white space at its end, which a tag may follow."""
        given = self._held[:length].rstrip()
        self._held = self._held[len(given) :]
        return given

    def _thought(self, *, final: bool) -> str:
        self._trim()
        thought, closed, answer = self._held.partition(CLOSING)
        if closed:
            self._enter(Section.ANSWER, answer)
            return thought.rstrip()
        return self._give(len(thought) - (0 if final else len(open_end(thought, [CLOSING]))))

    def _answer(self, *, final: bool) -> str:
        self._trim()
        text = self._held
        starts = [at for opening in self._openings if (at := text.find(opening)) >= 0]
        may_be_bare = self._tools and self._tools.format.bare and not self._answered
        if may_be_bare and text.lstrip().startswith("{"):
            starts.append(0)
        if starts:
            self._in_calls = True
            given = self._give(min(starts))
        elif final or not self._tools:
            given = text
            self._held = ""
        else:
            given = self._give(len(text) - len(open_end(text, self._openings)))
        self._answered |= bool(given)
        return given
