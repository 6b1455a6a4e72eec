"""Translating ollama's Go templates into Jinja, so that they run in the same sandbox as any other.

The result reads its data from `root`, and calls the macros of `chat.jinja`. A Go
variable that is assigned again lives in the namespace `go`, so that it outlasts Jinja's loops.
"""

import json
import re
from collections import ChainMap
from itertools import count

from glasschat.weights.ollama.go_syntax import (
    MAX_CHARACTERS,
    Block,
    Node,
    Pipeline,
    UnsupportedTemplateError,
    unquote,
    walk,
)

# What `chat.jinja` supplies, and two that ollama leaves unset in a chat.
FIELDS = """
    System Prompt Response Messages Tools Think ThinkLevel IsThinkSet Role Content Thinking Images
    ToolCalls ToolName ToolCallID ID Function Index Name Arguments Suffix First
"""
TEXT_FIELDS = ("System", "Prompt", "Response", "Role", "Content", "Thinking")
COMPARISONS = {"ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
CONSTANTS = {"true": "true", "false": "false", "nil": "none"}

type Scope = ChainMap[str, str]  # `.`, `$` and variables → Jinja expressions


def literal(value: object) -> str:
    """Strings, and lists and dicts of them, are spelled in Jinja as in JSON."""
    return json.dumps(value, ensure_ascii=False)


def translate(nodes: list[Node], *, up_to_response: bool = False) -> str:
    """`up_to_response` drops all that follows the first `{{ .Response }}`."""
    assignments = (n for n in walk(nodes) if isinstance(n, Pipeline) and not n.declares)
    changing = {name for pipeline in assignments for name in pipeline.variables}
    body = _Translator(changing, up_to_response).nodes(nodes, ChainMap({".": "root", "$": "root"}))
    return "{% set go = namespace() %}" + body if changing else body


class _Translator:
    def __init__(self, changing: set[str], up_to_response: bool) -> None:
        self._changing = changing
        self._up_to_response = up_to_response
        self._cut = False
        self._loops = 0
        self._numbers = count()

    def nodes(self, nodes: list[Node], scope: Scope) -> str:
        scope = scope.new_child()
        return "".join(self._node(node, scope) for node in nodes if not self._cut)

    def _node(self, node: Node, scope: Scope) -> str:
        if isinstance(node, str):
            return f"{{{{ {literal(node)} }}}}"
        if isinstance(node, Block):
            return self._block(node, scope.new_child())
        if self._up_to_response and "'.Response'" in repr(node):
            if node != Pipeline([[".Response"]]):
                raise UnsupportedTemplateError(".Response inside a longer action")
            self._cut = True
        value = _pipeline(node, scope)
        if node.variables:
            return self._assign(node, [value], scope)
        return f"{{{{ {_shown(value)} }}}}"

    def _new_variable(self) -> str:
        return f"v{next(self._numbers)}"

    def _assign(self, pipeline: Pipeline, values: list[str], scope: Scope) -> str:
        """The pipeline's variables take the last of the values."""
        if len(pipeline.variables) > len(values):
            raise UnsupportedTemplateError("more variables than values")
        statements = []
        for name, value in zip(pipeline.variables[::-1], values[::-1], strict=False):
            if pipeline.declares:
                variable = self._new_variable()
                scope[name] = f"go.{variable}" if name in self._changing else variable
            if not re.fullmatch(r"\$\w+", name) or name not in scope:
                raise UnsupportedTemplateError(f"an assignment to `{name:.40}`")
            statements.append(f"{{% set {scope[name]} = {value} %}}")
        return "".join(statements)

    def _block(self, block: Block, scope: Scope) -> str:
        if block.keyword in ("break", "continue"):
            if not self._loops:
                raise UnsupportedTemplateError(f"`{block.keyword}` outside a loop")
            return f"{{% {block.keyword} %}}"
        value = _pipeline(block.pipeline, scope)
        if block.keyword == "range" and value.endswith('["Tools"]'):
            return self.nodes(block.otherwise, scope)  # there are none
        subject = self._new_variable()
        opening = f"{{% set {subject} = {value} %}}"
        if block.keyword == "range":
            body = self._loop(block, subject, scope.new_child())
        else:
            opening += self._assign(block.pipeline, [subject], scope)
            inner = scope.new_child({".": subject} if block.keyword == "with" else {})
            body = self.nodes(block.body, inner)
        otherwise = self.nodes(block.otherwise, scope)
        return f"{opening}{{% if {subject} %}}{body}{{% else %}}{otherwise}{{% endif %}}"

    def _loop(self, block: Block, subject: str, scope: Scope) -> str:
        key = self._new_variable()
        keys = f"({subject}|sort(false, true) if {subject} is mapping else range({subject}|length))"
        item = scope["."] = self._new_variable()
        variables = f"{{% set {item} = {subject}[{key}] %}}"
        variables += self._assign(block.pipeline, [key, item], scope)
        self._loops += 1
        body = self.nodes(block.body, scope)
        self._loops -= 1
        return f"{{% for {key} in {keys} %}}{variables}{body}{{% endfor %}}"


def _shown(value: str) -> str:
    if value.endswith('["Arguments"]'):  # the one map that prints, and it prints as JSON
        return f"go_json({value})"
    if value.endswith(tuple(f'["{field}"]' for field in TEXT_FIELDS)):  # saves a slow call
        return f'({value}|default("<no value>"))'
    return f"go_text({value})"


def _pipeline(pipeline: Pipeline, scope: Scope) -> str:
    piped: list[str] = []
    for first, *rest in pipeline.commands:
        arguments = [_operand(word, scope) for word in rest] + piped
        if not arguments:
            value = _operand(first, scope)
        elif isinstance(first, str):
            value = _call(first, arguments)
        else:
            raise UnsupportedTemplateError("arguments after parentheses")
        if len(value) > MAX_CHARACTERS:  # some functions spell an argument more than once
            raise UnsupportedTemplateError("an action that is too long")
        piped = [value]
    return _with_fields(piped[0], pipeline.fields)


def _operand(word: str | Pipeline, scope: Scope) -> str:
    if isinstance(word, Pipeline):
        return _pipeline(word, scope)
    if word[0] in '"`':
        return literal(unquote(word))
    if re.fullmatch(r"-?(0|[1-9][0-9]{0,17})", word):
        return f"({word})"
    if word in CONSTANTS:
        return CONSTANTS[word]
    if word.startswith("."):
        return _with_fields(scope["."], word)
    variable, _, fields = word.partition(".")
    if variable in scope:
        return _with_fields(scope[variable], fields)
    return _call(word, [])


def _with_fields(value: str, fields: str) -> str:
    for field in filter(None, fields.split(".")):
        if field not in FIELDS.split():
            raise UnsupportedTemplateError(f"`.{field:.40}`")
        value += f'["{field}"]'
    return value


def _call(function: str, arguments: list[str]) -> str:
    match function, arguments:
        case "and" | "or", [_, *_]:
            return f"({f' {function} '.join(arguments)})"
        case "not", [value]:
            return f"(not {value})"
        case "eq", [value, *others] if others:
            return f"({value} in [{', '.join(others)}])"
        case name, [left, right] if name in COMPARISONS:
            return f"({left} {COMPARISONS[name]} {right})"
        case "len", [value]:  # Go measures and cuts a string in bytes
            return f"(({value}.encode() if {value} is string else {value})|length)"
        case "slice", [value, *bounds] if len(bounds) in (1, 2):
            cut = f"[{bounds[0]}:{''.join(bounds[1:])}]"
            return f"({value}.encode(){cut}.decode() if {value} is string else {value}{cut})"
        case "index", [value, *keys]:
            return value + "".join(f"[{key}]" for key in keys)
        case "json", [value]:
            return f"go_json({value})"
        case "print", _:
            return f"go_print([{', '.join(arguments)}])"
        case "printf", [pattern, *values] if _is_plain_format(pattern, len(values)):
            plain = re.sub("%[vd]", "%s", pattern)
            return f"({plain}|format({', '.join(map(_shown, values))}))"
        case "currentDate", _:
            return 'strftime_now("%Y-%m-%d")'
    raise UnsupportedTemplateError(f"`{function:.40}`")


def _is_plain_format(pattern: str, values: int) -> bool:
    """Whether it is a string with only a bare %s, %v or %d for each value."""
    return bool(re.fullmatch(r'"([^%]|%[svd])*"', pattern)) and pattern.count("%") == values
