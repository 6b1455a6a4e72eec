"""The ways to write one call: a tool's name and its arguments."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from glasschat.engine.tools.definitions import Tool
from glasschat.engine.tools.lark import Lark, is_plain_text
from glasschat.engine.tools.scanner import GEMMA_QUOTE, Scanner

type Call = tuple[Any, Any]  # a name and arguments, not yet checked


def _as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


class Syntax(ABC):
    @abstractmethod
    def read(self, scanner: Scanner, tools: Mapping[str, Tool]) -> Call: ...

    @abstractmethod
    def grammar(self, lark: Lark, tool: Tool) -> str:
        """Of the calls that fit the tool's schema."""

    def write(self, name: str, arguments: Any) -> str | None:
        """Only a syntax whose templates may leave that to us has a way to."""
        return None


@dataclass(frozen=True)
class JsonObject(Syntax):
    """{"name": "weather", "arguments": {"city": "Oslo"}}"""

    key: str = "arguments"

    def read(self, scanner: Scanner, tools: Mapping[str, Tool]) -> Call:
        call = scanner.json()
        if not isinstance(call, dict):
            raise ValueError("a call is an object")
        arguments = call.get("arguments", call.get("parameters", {}))
        return call.get("name"), json.loads(arguments) if isinstance(arguments, str) else arguments

    def grammar(self, lark: Lark, tool: Tool) -> str:
        head = lark.literal(f'{{"name": "{tool.name}", "{self.key}": ')
        return f'{head} {lark.json_arguments(tool)} "}}"'

    def write(self, name: str, arguments: Any) -> str:
        return _as_json({"name": name, self.key: arguments})


@dataclass(frozen=True)
class NameThenJson(Syntax):
    """weather[ARGS]{"city": "Oslo"}"""

    between: str
    any_between: str  # a pattern for all that a model or its template puts there

    def read(self, scanner: Scanner, tools: Mapping[str, Tool]) -> Call:
        name = scanner.name()
        scanner.match(re.compile(self.any_between))
        return name, scanner.json()

    def grammar(self, lark: Lark, tool: Tool) -> str:
        return f"{lark.literal(tool.name + self.between)} {lark.json_arguments(tool)}"


class PythonCall(Syntax):
    """weather(city="Oslo")"""

    def read(self, scanner: Scanner, tools: Mapping[str, Tool]) -> Call:
        name = scanner.name()
        scanner.expect("(")
        return name, scanner.members("=", ")")

    def grammar(self, lark: Lark, tool: Tool) -> str:
        def parameter(name: str, schema: Any) -> str:
            return f"{lark.literal(f'{name}=')} {lark.json(schema)}"

        return f'{lark.literal(f"{tool.name}(")} {lark.parameters(tool, parameter, ", ")} ")"'

    def write(self, name: str, arguments: Any) -> str:
        named = arguments.items() if isinstance(arguments, dict) else ()
        return f"{name}({', '.join(f'{key}={_as_json(value)}' for key, value in named)})"


class GemmaCall(Syntax):
    """weather{city:<|"|>Oslo<|"|>}"""

    def read(self, scanner: Scanner, tools: Mapping[str, Tool]) -> Call:
        return scanner.name(), scanner.value()

    def grammar(self, lark: Lark, tool: Tool) -> str:
        def parameter(name: str, schema: Any) -> str:
            if not is_plain_text(schema):
                return f"{lark.literal(f'{name}:')} {lark.json(schema)}"
            return f"{lark.literal(f'{name}:{GEMMA_QUOTE}')} {lark.text_until(GEMMA_QUOTE, schema)}"

        return f'{lark.literal(tool.name + "{")} {lark.parameters(tool, parameter, ",")} "}}"'


class XmlCall(Syntax):
    """<function=weather> <parameter=city> Oslo </parameter> </function>, a line for each."""

    def read(self, scanner: Scanner, tools: Mapping[str, Tool]) -> Call:
        scanner.expect("<function=")
        name = scanner.until(">")
        schemas = tools[name].properties if name in tools else {}
        arguments = {}
        while scanner.take("<parameter="):
            key = scanner.until(">")
            text = scanner.until("</parameter>").removeprefix("\n").removesuffix("\n")
            arguments[key] = _typed(text, schemas.get(key))
        scanner.expect("</function>")
        return name, arguments

    def grammar(self, lark: Lark, tool: Tool) -> str:
        def parameter(name: str, schema: Any) -> str:
            head = lark.literal(f"<parameter={name}>\n")
            if is_plain_text(schema):
                return f'{head} {lark.text_until("</parameter>", schema, gap="\n")} "\\n"'
            return f"{head} {lark.json(schema)} {lark.literal('\n</parameter>\n')}"

        head = lark.literal(f"<function={tool.name}>\n")
        return f"{head} {lark.parameters(tool, parameter, '')} {lark.literal('</function>')}"


def _typed(text: str, schema: Any) -> Any:
    """Strings have no quotes here, so only the schema tells 12 from "12"."""
    if is_plain_text(schema):
        return text
    with suppress(ValueError):
        scanner = Scanner(text)
        value = scanner.value()
        if scanner.at_end() and (isinstance(value, str) or not _wants_text(schema, value)):
            return value
    return text


def _wants_text(schema: Any, value: Any) -> bool:
    """Whether it takes only strings, but for a null where `value` is one."""
    if not isinstance(schema, dict):
        return False
    options = schema.get("anyOf")
    kinds = schema.get("type")
    if isinstance(options, list):
        kinds = [option.get("type") if isinstance(option, dict) else None for option in options]
    kinds = kinds if isinstance(kinds, list) else [kinds]
    if value is None and "null" in kinds:
        return False
    return all(kind in ("string", "null") for kind in kinds)
