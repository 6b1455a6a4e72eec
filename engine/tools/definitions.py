"""The tools on offer, and what the model may do with them."""

import re
from typing import Any, NamedTuple

from glasschat.weights.common.errors import UsageError

NAME = re.compile(r"[\w.-]{1,128}")

type Schema = dict[str, Any]


class Tool(NamedTuple):
    name: str
    parameters: Schema
    strict: bool = False  # its arguments must fit, even where the call is the model's own idea

    @property
    def properties(self) -> Schema:
        return dict(self.parameters.get("properties") or {})


class ToolChoice(NamedTuple):
    required: bool = False
    only: tuple[str, ...] = ()  # the tools that may be called, if not all
    parallel: bool = True  # whether a reply may have several calls

    @classmethod
    def named(cls, choice: str) -> ToolChoice:
        """`auto`, `required`, or a tool's name."""
        if choice in ("auto", "required"):
            return cls(required=choice == "required")
        return cls(required=True, only=(choice,), parallel=False)


def read_tools(entries: Any) -> dict[str, Tool]:
    """From the `tools` list of OpenAI's API."""
    if not isinstance(entries, list) or not entries:
        raise UsageError("No tools are on offer. Give a list with at least one.")
    tools: dict[str, Tool] = {}
    for number, entry in enumerate(entries, 1):
        tool = _read_tool(entry, number)
        if tools.setdefault(tool.name, tool) is not tool:
            raise UsageError(f"Two tools are named {tool.name}. Rename one.")
    return tools


def _read_tool(entry: Any, number: int) -> Tool:
    is_function = isinstance(entry, dict) and entry.get("type", "function") == "function"
    function = entry.get("function") if is_function else None
    if not isinstance(function, dict):
        raise UsageError(
            f"Tool {number} is not a function. Write it as in "
            '{"type": "function", "function": {"name": "now", "parameters": {}}}.'
        )
    name = function.get("name")
    if not isinstance(name, str) or not NAME.fullmatch(name):
        raise UsageError(f"Tool {number} needs a name of letters, digits, _, - and dots. Give one.")
    parameters = function.get("parameters") or {"properties": {}}
    if not _describes_an_object(parameters):
        raise UsageError(f"The parameters of {name} must be an object's JSON schema. Correct them.")
    return Tool(name, parameters, function.get("strict") is True)


def _describes_an_object(schema: Any) -> bool:
    if not isinstance(schema, dict) or schema.get("type", "object") != "object":
        return False
    required = schema.get("required") or []
    named = isinstance(required, list) and all(isinstance(name, str) for name in required)
    return named and isinstance(schema.get("properties") or {}, dict)
