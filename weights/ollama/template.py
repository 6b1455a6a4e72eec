"""The chat template of a model in ollama's store, as Jinja."""

import re
from collections.abc import Iterable, Iterator
from importlib.resources import files

from glasschat.weights.ollama.go_syntax import Node, Pipeline, parse, walk
from glasschat.weights.ollama.go_to_jinja import literal, translate

# How ollama tells that a template renders the results of tools.
GO_TOOL_RESULTS = re.compile(r'eq \.Role "tool"|tool_response|TOOL_RESULTS')
JINJA_TOOL_RESULTS = re.compile(
    r"""tool_response|tool_results|ipython|(role['"]\]|message\.role) == ['"]tool['"]"""
)


class GoTemplate:
    """Raises `UnsupportedTemplateError` for what cannot be translated exactly."""

    def __init__(self, source: str) -> None:
        self._source = source
        self._nodes = parse(source)
        self._words = list(_words(walk(self._nodes)))
        chains = (word.lower() for word in self._words if word[0] in ".$")
        self._names = {name for chain in chains for name in chain.split(".")[1:]}

    @property
    def marks_turns(self) -> bool:
        """Not so for a base model's, which is only `{{ .Prompt }}`."""
        has_text = any(isinstance(node, str) and node.strip() for node in walk(self._nodes))
        has_strings = any(word[0] in '"`' for word in self._words)
        return has_text or has_strings or "messages" in self._names

    def to_jinja(self, *, has_bos: bool, drops_thoughts: bool) -> str:
        nodes = self._nodes
        reads_messages = "messages" in self._names
        if not reads_messages and "response" not in self._names:
            nodes = [*nodes, Pipeline([[".Response"]])]
        thinks = "thinking" in self._names
        flags = {
            "has_bos": has_bos,
            "reads_messages": reads_messages,
            "thinks": thinks,
            "drops_thoughts": drops_thoughts or thinks,
        }
        macros = {"whole": translate(nodes)}
        if not reads_messages:
            macros["up_to_response"] = translate(nodes, up_to_response=True)
        pieces = [f"{{% set {name} = {literal(flag)} %}}" for name, flag in flags.items()]
        for name, body in macros.items():
            pieces.append(f"{{% macro {name}(root) %}}{body}{{% endmacro %}}")
        pieces.append((files(__package__) / "chat.jinja").read_text(encoding="utf-8"))
        return "".join(pieces)

    def yields_to(self, jinja: str) -> bool:
        """ollama prefers the GGUF file's own template where that one can do more."""
        abilities = self._names & {"tools", "suffix", "thinking"}
        other_abilities = set()
        if "tools" in jinja or "tool_call" in jinja:
            other_abilities.add("tools")
        if "</think>" in jinja and ("<think>" in jinja or "content.split(" in jinja):
            other_abilities.add("thinking")
        renders_tools = {"tools", "toolcalls"} <= self._names
        round_trip = renders_tools and bool(GO_TOOL_RESULTS.search(self._source))
        other_round_trip = "tool_calls" in jinja and bool(JINJA_TOOL_RESULTS.search(jinja))
        if len(other_abilities) > len(abilities):
            return other_round_trip or not round_trip
        return other_abilities == abilities and other_round_trip and not round_trip


def _words(parts: Iterable[Node]) -> Iterator[str]:
    for pipeline in parts:
        if isinstance(pipeline, Pipeline):
            for command in pipeline.commands:
                yield from (word for word in command if isinstance(word, str))
                yield from _words(command)
