"""How each family marks its thoughts.

A reply's text always has the tags of `thoughts.py`, whichever model wrote it. A model's own
markers are only in its tokens, and in what its template is given.
"""

import re
from collections.abc import Container, Mapping
from typing import Any, NamedTuple

from glasschat.engine.text.thoughts import CLOSING, OPENING


class Switch(NamedTuple):
    """A variable of a template that turns thinking off and on."""

    name: str
    off: Any = False
    on: Any = True


class Markers(NamedTuple):
    sign: str  # a template or a vocabulary that has this marks its thoughts in this way
    opening: str
    closing: str
    answer_opening: str = ""  # before an answer that has no thought
    answer_closing: str = ""  # after an answer that has one
    # What a model may write in place of `opening` and `closing`, and what means nothing.
    other_openings: tuple[str, ...] = ()
    other_closings: tuple[str, ...] = ()
    ignored: tuple[str, ...] = ()
    wording: bool = False  # they can be ordinary words, so they count only in their place
    apart: bool = False  # the template takes an earlier thought in a field, and not in the text
    chunked: bool = False  # the template writes a thought that is given apart into the text
    switch: Switch | None = None

    def switches(self, think: bool | None) -> Mapping[str, Any]:
        if think is None:
            return {}
        own = [self.switch] if self.switch else []
        return {s.name: s.on if think else s.off for s in (Switch("enable_thinking"), *own)}

    def opened_by(self, prompt: str) -> bool:
        """Whether the template has opened the thought, so that the reply begins inside it."""
        return prompt.rstrip().endswith(self.opening.rstrip())

    def to_answer(self, *, in_thought: bool) -> str:
        """What takes a reply straight to its answer."""
        if not in_thought:
            return self.answer_opening
        return f"\n{CLOSING}\n\n" if self.closing == CLOSING else self.closing

    def without_empty_thought(self, prompt: str) -> str:
        marker = f"(?:{re.escape(self.opening)}|{re.escape(self.closing)})"
        return re.sub(rf"(?:{marker}\s*){{1,2}}\Z", "", prompt)


TAGS = Markers(OPENING, OPENING, CLOSING, wording=True)
HARMONY = Markers(
    sign="<|channel|>",
    opening="<|channel|>analysis<|message|>",
    closing="<|end|><|start|>assistant<|channel|>final<|message|>",
    answer_opening="<|channel|>final<|message|>",
    other_openings=("<|channel|>analysis",),
    # Commentary is for the user to read, or else a call: the tool's name, then its arguments.
    other_closings=(
        "<|channel|>final",
        "<|channel|>final ",
        "<|channel|>commentary",
        "<|channel|>commentary ",
        "<|channel|>commentary json",
        "<|channel|>commentary to=",
        "<|start|>assistant to=",
    ),
    ignored=(
        "<|start|>",
        "<|start|>assistant",
        "<|channel|>",
        "<|constrain|>",
        "<|constrain|>json",
        "<|message|>",
        "<|end|>",
    ),
    apart=True,
    switch=Switch("reasoning_effort", off="low", on="medium"),  # it cannot stop thinking
)
GEMMA = Markers(
    sign="<|channel>",
    opening="<|channel>thought\n",
    closing="<channel|>",
    other_openings=("<|channel>thought", "<|channel>"),
    apart=True,
)
MISTRAL = Markers(sign="[THINK]", opening="[THINK]", closing="[/THINK]", chunked=True)
GRANITE_3_2 = Markers(
    sign="Here is my thought process:",
    opening="Here is my thought process:",
    closing="Here is my response:",
    other_openings=("Here's my thought process:",),
    other_closings=("Here's my response:",),
    wording=True,
    switch=Switch("thinking"),
)
GRANITE_3_3 = Markers(
    sign="<response></response>",
    opening=OPENING,
    closing=f"{CLOSING}<response>",
    answer_closing="</response>",
    other_closings=(CLOSING, *(f"{CLOSING}{gap}<response>" for gap in (" ", "\n", "\n\n"))),
    wording=True,
    switch=Switch("thinking"),
)
# Granite 3.3's template names the tags too, so they come last.
KNOWN = (HARMONY, GEMMA, MISTRAL, GRANITE_3_2, GRANITE_3_3, TAGS)


def choose_markers(template: str, control_tokens: Container[str]) -> Markers:
    for markers in KNOWN:
        if markers.sign in template:
            return markers
    for markers in KNOWN:
        if markers.sign in control_tokens and markers is not TAGS:
            # A template that does not know the markers is not shown them.
            return markers._replace(apart=True, chunked=False)
    return TAGS
