"""Parsing the templates of Go's `text/template`, in which ollama writes its chat templates."""

import ast
import re
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

MAX_CHARACTERS = 1 << 16
MAX_DEPTH = 16
_SPACE = " \t\r\n"
_QUOTED = r'"(?:[^"\\\n]|\\.)*+"|`[^`]*+`'
_ACTION = re.compile(
    rf"\{{\{{(?P<trim_before>-[{_SPACE}])?"
    rf"(?:/\*.*?\*/|(?P<body>(?:{_QUOTED}|[^\"`])*?))"
    rf"(?P<trim_after>[{_SPACE}]-)?\}}\}}",
    re.DOTALL,
)
_WORD = re.compile(rf"{_QUOTED}|:=|\)(?:\.\w+)*|[(|,=]|[^\s()|,:=\"`]+|\S")


class UnsupportedTemplateError(Exception):
    """The message names what the template uses."""


class Pipeline(NamedTuple):
    commands: list[list[str | Pipeline]]  # each one's words; a Pipeline is in parentheses
    variables: tuple[str, ...] = ()  # that take its value
    declares: bool = False  # `:=`, not `=`
    fields: str = ""  # after its closing parenthesis


class Block(NamedTuple):
    keyword: str  # if, with, range; break and continue have nothing else
    pipeline: Pipeline
    body: list[Node]
    otherwise: list[Node]


type Node = str | Pipeline | Block  # a str is text


def parse(source: str) -> list[Node]:
    if len(source) > MAX_CHARACTERS:
        raise UnsupportedTemplateError(f"more than {MAX_CHARACTERS:,} characters")
    nodes, closing = _nodes(_scan(source), 0)
    if closing:
        raise UnsupportedTemplateError(f"a stray `{closing[0]}`")
    return nodes


def walk(nodes: list[Node]) -> Iterator[str | Pipeline]:
    """The text and the pipelines, in order, whatever blocks they are in."""
    for node in nodes:
        if isinstance(node, Block):
            yield from walk([node.pipeline, *node.body, *node.otherwise])
        else:
            yield node


def unquote(word: str) -> str:
    if word.startswith("`"):
        return word[1:-1].replace("\r", "")
    # Python reads these escapes as Go does. The others stand for bytes, or are errors.
    if not re.fullmatch(
        r'"(?:[^\\\r\0]|\\[abfnrtv\\"]|\\u[0-9a-cA-Ce-fE-F][0-9a-fA-F]{3})*"', word
    ):
        raise UnsupportedTemplateError(f"the string {word:.40}")
    return str(ast.literal_eval(word))


def _scan(source: str) -> Iterator[str | deque[str]]:
    """Text, and the words of each action."""
    position = 0
    trim = False
    while position < len(source):
        start = source.find("{{", position)
        action = _ACTION.match(source, start) if start >= 0 else None
        if start >= 0 and not action:
            raise UnsupportedTemplateError("a `{{` that is never closed")
        text = source[position : action.start() if action else None]
        if trim:
            text = text.lstrip(_SPACE)
        if action and action["trim_before"]:
            text = text.rstrip(_SPACE)
        if text:
            yield text
        if not action:
            return
        if action["body"] is not None:  # not a comment
            yield deque(_WORD.findall(action["body"]))
        trim = bool(action["trim_after"])
        position = action.end()


def _nodes(items: Iterator[str | deque[str]], depth: int) -> tuple[list[Node], deque[str]]:
    """Reads up to an `else` or an `end`, and also returns that action's words."""
    nodes: list[Node] = []
    for item in items:
        if isinstance(item, str):
            nodes.append(item)
        elif not item:
            raise UnsupportedTemplateError("an empty action")
        elif item[0] in ("else", "end"):
            return nodes, item
        elif item[0] in ("break", "continue"):
            nodes.append(Block(item[0], Pipeline([]), [], []))
        elif item[0] in ("if", "with", "range"):
            nodes.append(_block(item, items, depth + 1))
        elif item[0] in ("define", "block", "template"):
            raise UnsupportedTemplateError(f"`{item[0]}`")
        else:
            nodes.append(_pipeline(item, depth))
    return nodes, deque()


def _block(words: deque[str], items: Iterator[str | deque[str]], depth: int) -> Block:
    keyword = words.popleft()
    pipeline = _pipeline(words, depth)
    body, closing = _nodes(items, depth)
    otherwise: list[Node] = []
    if list(closing)[:2] in (["else", "if"], ["else", "with"]):
        closing.popleft()
        return Block(keyword, pipeline, body, [_block(closing, items, depth + 1)])
    if list(closing) == ["else"]:
        otherwise, closing = _nodes(items, depth)
    if list(closing) != ["end"]:
        raise UnsupportedTemplateError(f"`{keyword}` without its `end`")
    return Block(keyword, pipeline, body, otherwise)


def _pipeline(words: deque[str], depth: int, *, enclosed: bool = False) -> Pipeline:
    if depth > MAX_DEPTH:
        raise UnsupportedTemplateError(f"more than {MAX_DEPTH} levels of nesting")
    variables = []
    sign = ""
    while not enclosed and sign in ("", ",") and len(words) > 1 and words[1] in (":=", "=", ","):
        variables.append(words.popleft())
        sign = words.popleft()
    commands: list[list[str | Pipeline]] = [[]]
    closing = ""
    while words and not closing:
        word = words.popleft()
        if word == "|":
            commands.append([])
        elif word == "(":
            commands[-1].append(_pipeline(words, depth + 1, enclosed=True))
        elif word.startswith(")"):
            closing = word
        else:
            commands[-1].append(word)
    if bool(closing) != enclosed or not all(commands):
        raise UnsupportedTemplateError("an action that is not complete")
    return Pipeline(commands, tuple(variables), sign == ":=", closing[1:])
