"""Writes a grammar in llguidance's dialect of Lark. Each method gives an expression of it."""

import json
import re
from collections.abc import Callable
from typing import Any

from glasschat.engine.sampling.grammar import JSON_STYLE
from glasschat.engine.text.tokenizer import Tokenizer
from glasschat.engine.tools.definitions import Schema, Tool
from glasschat.weights.common.errors import UsageError

ANNOTATIONS = {"title", "description", "default", "examples", "deprecated", "$schema", "$comment"}
DEFINITIONS = {"$defs", "definitions"}
PLAIN_OBJECT = {
    "type",
    "properties",
    "required",
    "additionalProperties",
    *ANNOTATIONS,
    *DEFINITIONS,
}


def is_plain_text(schema: Any) -> bool:
    """Whether it asks for a string, and at most lists the choices."""
    if not isinstance(schema, dict) or schema.get("type") != "string":
        return False
    choices = schema.get("enum", [])
    listed = isinstance(choices, list) and all(isinstance(choice, str) for choice in choices)
    return listed and schema.keys() <= ANNOTATIONS | {"type", "enum"}


def _closed(tool: Tool) -> Schema:
    """Unless it allows them, no other parameters: a small model would make some up."""
    schema = tool.parameters | {"type": "object"}
    if schema.keys() - PLAIN_OBJECT or not schema.keys() & {"properties", "required"}:
        return schema
    required = schema.get("required") or ()
    undescribed: Schema = {name: {} for name in required if name not in tool.properties}
    return {"additionalProperties": False} | schema | {"properties": tool.properties | undescribed}


class Lark:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._rules: list[str] = []

    def source(self, start: str) -> str:
        return "\n".join([f"start: {start}", *self._rules])

    def rule(self, body: str, *, prefix: str = "rule", options: str = "") -> str:
        name = f"{prefix}_{len(self._rules)}"
        self._rules.append(f"{name}{options}: {body}")
        return name

    def literal(self, text: str) -> str:
        """A control token's spelling stands for that token."""
        controls = self._tokenizer.controls
        pieces = filter(None, re.split(f"({self._tokenizer.control_pattern.pattern})", text))
        return " ".join(f"<[{controls[p]}]>" if p in controls else _quoted(p) for p in pieces)

    def json(self, schema: Any) -> str:
        schema = schema if isinstance(schema, dict) else {"allOf": [schema]}
        return self.rule(f"%json {json.dumps(schema | {'x-guidance': JSON_STYLE})}")

    def json_arguments(self, tool: Tool) -> str:
        return self.json(_closed(tool))

    def text_until(self, ending: str, schema: Schema, gap: str = "") -> str:
        """A string with no escapes, and then its ending. A listed choice has `gap` between."""
        if "enum" in schema:
            choices = " | ".join(_quoted(choice + gap) for choice in schema["enum"])
            return self.rule(f"({choices}) {self.literal(ending)}")
        if ending not in self._tokenizer.controls:
            return self.rule(f"/(?s:.*)/ {_quoted(ending)}", options="[lazy]")
        spelled = f"/(?s:.*)/ {_quoted(ending)} /(?s:.*)/"
        text = self.rule(f"/(?s:.+)/ & ~({spelled})", prefix="TEXT")
        return f"{text}? {self.literal(ending)}"

    def parameters(self, tool: Tool, each: Callable[[str, Any], str], separator: str) -> str:
        """For a syntax that is not JSON. `each` writes one from its name and its schema."""
        schema = _closed(tool)
        for keyword in schema.keys() - PLAIN_OBJECT:
            raise UsageError(
                f"This model's calls cannot be held to the {keyword!r:.40} at the top of "
                f"{tool.name}'s parameters. Describe them with properties and required."
            )
        definitions = {key: schema[key] for key in schema.keys() & DEFINITIONS}
        gap = self.literal(separator)
        # From the last backwards: how the list goes on from here, and how it may begin here.
        going_on = beginning = '""'
        for name, own in reversed(schema.get("properties", {}).items()):
            refers = isinstance(own, dict) and not is_plain_text(own)
            parameter = self.rule(each(name, own | definitions if refers else own))
            required = name in (schema.get("required") or ())
            without = "" if required else f" | {beginning}"
            beginning = self.rule(f"{parameter} {going_on}{without}")
            going_on = self.rule(f"({gap} {parameter}){'' if required else '?'} {going_on}")
        return beginning


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
