"""How each family sets calls into a reply."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from glasschat.engine.steps import ToolCall, check_unicode
from glasschat.engine.tools.definitions import NAME, Tool
from glasschat.engine.tools.lark import Lark
from glasschat.engine.tools.scanner import Scanner
from glasschat.engine.tools.syntaxes import (
    Call,
    GemmaCall,
    JsonObject,
    NameThenJson,
    PythonCall,
    Syntax,
    XmlCall,
)


class CallFormat(NamedTuple):
    """A call is `marker`, `before`, the call in its `syntax`, and `after`."""

    sign: str  # a template that has this may use this format
    marker: str
    before: str
    syntax: Syntax
    after: str = ""
    separator: str | None = ""  # between two calls; None where a reply has only one
    listed: bool = False  # all calls stand between one `before` and one `after`
    other_markers: tuple[str, ...] = ()  # that a model writes in its place
    # What a reply's text shows of the marker, where most of it goes with the marks of a thought.
    remains: tuple[str, ...] = ()
    bare: bool = False  # an answer that is one JSON object is a call, with or without the marker

    @property
    def markers(self) -> list[str]:
        return [self.marker, *self.other_markers]

    def openings(self, names: Iterable[str]) -> list[str]:
        """The texts that begin a call. What remains of a marker counts only with a tool's name."""
        return [start + name for name in names for start in self.remains] or self.markers

    def read(self, text: str, tools: Mapping[str, Tool]) -> tuple[str, list[ToolCall]]:
        """What is not a call, and the calls. One that cannot be read stays text."""
        starts = [re.escape(start) for start in self.remains or self.markers]
        if self.bare:
            starts.append(r"\A(?=\{)")
        calls: list[ToolCall] = []
        rest = ""
        done = 0
        for start in re.finditer("|".join(starts), text):
            if start.start() < done:
                continue
            scanner = Scanner(text, start.end())
            try:
                found = [_checked(call) for call in self._read_group(scanner, tools)]
            except ValueError, RecursionError:
                continue
            if start[0] in self.markers or all(call.name in tools for call in found):
                calls += found
                rest += text[done : start.start()]
                done = scanner.position
        return rest + text[done:], calls

    def _read_group(self, scanner: Scanner, tools: Mapping[str, Tool]) -> list[Call]:
        scanner.take(self.before)
        calls = [self.syntax.read(scanner, tools)]
        while not scanner.take(self.after) and self.listed and not scanner.at_end():
            scanner.take(self.separator or "")
            calls.append(self.syntax.read(scanner, tools))
        return calls

    def write(self, calls: Iterable[Call]) -> str | None:
        written = [text for call in calls if (text := self.syntax.write(*call))]
        if not written:
            return None
        separator = self.separator or ""
        groups = [separator.join(written)] if self.listed else written
        return separator.join(self.marker + self.before + group + self.after for group in groups)

    def grammar(self, lark: Lark, tools: Iterable[Tool], *, parallel: bool) -> str:
        def repeated(item: str) -> str:
            if not parallel or self.separator is None:
                return item
            return f"{item} ({lark.literal(self.separator)} {item})*"

        call = lark.rule(" | ".join(self.syntax.grammar(lark, tool) for tool in tools))
        opening = lark.literal(self.before if self.bare else self.marker + self.before)
        closing = lark.literal(self.after)
        if self.listed:
            return f"{opening} {repeated(call)} {closing}"
        return repeated(lark.rule(f"{opening} {call} {closing}"))


def _checked(call: Call) -> ToolCall:
    name, arguments = call
    if not isinstance(name, str) or not NAME.fullmatch(name) or not isinstance(arguments, dict):
        raise ValueError("a call has a name, and an object of arguments")
    written = json.dumps(arguments, ensure_ascii=False, allow_nan=False)
    check_unicode(written)
    return ToolCall(name, written)


FORMATS = {
    "Qwen3.5": CallFormat("<function=", "<tool_call>", "\n", XmlCall(), "\n</tool_call>", "\n"),
    "Hermes": CallFormat("<tool_call>", "<tool_call>", "\n", JsonObject(), "\n</tool_call>", "\n"),
    "Granite 3": CallFormat(
        "<|tool_call|>",
        "<|tool_call|>",
        "[",
        JsonObject(),
        "]",
        ", ",
        listed=True,
        other_markers=("<tool_call>",),
    ),
    "Gemma 4": CallFormat("<|tool_call>", "<|tool_call>", "call:", GemmaCall(), "<tool_call|>"),
    "Mistral": CallFormat(
        "[ARGS]", "[TOOL_CALLS]", "", NameThenJson("[ARGS]", r"(\[CALL_ID\]\w*)?\[ARGS\]")
    ),
    "Mistral Nemo": CallFormat(
        "[TOOL_CALLS]", "[TOOL_CALLS]", "[", JsonObject(), "]", ", ", listed=True
    ),
    "OLMo 3": CallFormat(
        "<function_calls>",
        "<function_calls>",
        "",
        PythonCall(),
        "</function_calls>",
        "\n",
        listed=True,
    ),
    "LFM2": CallFormat(
        "List of tools: ",
        "<|tool_call_start|>",
        "[",
        PythonCall(),
        "]<|tool_call_end|>",
        ", ",
        listed=True,
    ),
    "gpt-oss": CallFormat(
        "<|channel|>commentary",
        "<|channel|>commentary to=functions.",
        "",
        NameThenJson(" <|constrain|>json<|message|>", r"(\s|<\|\w+\|>|commentary|json)*"),
        separator=None,
        remains=("to=functions.", "functions."),
    ),
    "Llama 3": CallFormat(
        "ipython", "<|python_tag|>", "", JsonObject("parameters"), separator=None, bare=True
    ),
}
