"""Tiny checkpoints whose templates write tool calls as each family's do."""

import json
from typing import NamedTuple

WEATHER = {
    "type": "function",
    "function": {
        "name": "weather",
        "description": "The forecast",
        "parameters": {
            "type": "object",
            "properties": {
                "city": {"type": "string"},
                "zip": {"type": "string"},
                "unit": {"type": "string", "enum": ["C", "F"]},
                "days": {"type": "integer", "minimum": 1, "maximum": 9},
                "exact": {"type": "boolean"},
                "tags": {"type": "array", "items": {"enum": ["a", "b"]}, "maxItems": 2},
                "at": {"$ref": "#/$defs/place"},
            },
            "required": ["city", "unit", "at"],
            "$defs": {
                "place": {
                    "type": "object",
                    "properties": {"near": {"enum": ["sea", None]}},
                    "required": ["near"],
                    "additionalProperties": False,
                }
            },
        },
    },
}
CLOCK = {"type": "function", "function": {"name": "clock", "description": "The time"}}
TOOLS = [WEATHER, CLOCK]
ARGUMENTS = {
    "city": 'Tromsø\'s "old" town {1}\nand 東京',
    "zip": "9008",
    "unit": "C",
    "days": 3,
    "exact": True,
    "tags": ["a", "b"],
    "at": {"near": None},
}


class Caller(NamedTuple):
    calls: str  # Jinja for a message's `calls`. Empty where the template leaves that to the text
    controls: str = ""
    header: str = ""
    several: bool = True

    @property
    def template(self):
        return (
            self.header + "{% if tools %}{{ tools | tojson }}{% endif %}"
            "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}"
            "{% if m.tool_calls %}{% set calls = m.tool_calls | map(attribute='function') | list %}"
            + self.calls
            + "{% endif %}<|im_end|>{% endfor %}"
            "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
        )


def _each(body, between=""):
    separator = "{% if not loop.last %}{{ " + json.dumps(between) + " }}{% endif %}"
    return "{% for c in calls %}" + body + separator + "{% endfor %}"


def _python(value):
    return (
        "{{ c.name }}({% for k, v in c.arguments | items %}{{ k }}=" + value + ""
        "{% if not loop.last %}, {% endif %}{% endfor %})"
    )


_GEMMA_VALUE = (
    "{% macro value(v) %}{% if v is string %}<|\"|>{{ v }}<|\"|>{% elif v is mapping %}{{ '{' }}"
    "{% for k, x in v | dictsort %}{{ k }}:{{ value(x) }}{{ ',' * (not loop.last) }}{% endfor %}}"
    "{% elif v is boolean %}{{ v | tojson }}{% elif v is sequence %}["
    "{% for x in v %}{{ value(x) }}{{ ',' * (not loop.last) }}{% endfor %}]"
    "{% else %}{{ v }}{% endif %}{% endmacro %}"
)
_LFM_CONTROLS = "<|tool_call_start|> <|tool_call_end|>"
CALLERS = {
    "qwen3": Caller(_each("<tool_call>\n{{ c | tojson }}\n</tool_call>", "\n")),
    "granite-4": Caller(
        _each("<tool_call>\n{{ c | tojson }}\n</tool_call>", "\n"), "<tool_call> </tool_call>"
    ),
    "qwen3.5": Caller(
        _each(
            "<tool_call>\n<function={{ c.name }}>\n{% for k, v in c.arguments | items %}"
            "<parameter={{ k }}>\n{{ v if v is string or v is boolean else v | tojson }}\n"
            "</parameter>\n{% endfor %}</function>\n</tool_call>",
            "\n",
        )
    ),
    "gemma-4": Caller(
        _each("<|tool_call>call:{{ c.name }}{{ value(c.arguments) }}<tool_call|>"),
        '<|tool_call> <tool_call|> <|"|>',
        _GEMMA_VALUE,
    ),
    "ministral-3": Caller(
        _each("[TOOL_CALLS]{{ c.name }}[ARGS]{{ c.arguments | tojson }}"), "[TOOL_CALLS] [ARGS]"
    ),
    "mistral-small-3.2": Caller(
        _each("[TOOL_CALLS]{{ c.name }}[CALL_ID]a1b2c3d4e[ARGS]{{ c.arguments | tojson }}"),
        "[TOOL_CALLS] [ARGS] [CALL_ID]",
    ),
    "mistral-nemo": Caller("[TOOL_CALLS]{{ calls | tojson }}", "[TOOL_CALLS]"),
    "olmo-3": Caller(
        "<function_calls>" + _each(_python("{{ v | tojson }}"), "\n") + "</function_calls>"
    ),
    "lfm2.5": Caller(
        "<|tool_call_start|>["
        + _each(_python("""{{ "'" ~ v ~ "'" if v is string else v }}"""), ", ")
        + "]<|tool_call_end|>",
        _LFM_CONTROLS,
        "List of tools: ",
    ),
    "lfm2": Caller("", _LFM_CONTROLS, "List of tools: "),
    "granite-3": Caller("", "<|tool_call|>", "Answer with <|tool_call|> and a list. "),
    "llama-3": Caller(
        '{"name": "{{ calls[0].name }}", "parameters": {{ calls[0].arguments | tojson }}}',
        "<|python_tag|>",
        "Environment: ipython ",
        several=False,
    ),
    "gpt-oss": Caller(
        " to=functions.{{ calls[0].name }}<|channel|>commentary json<|message|>"
        "{{ calls[0].arguments | tojson }}",
        "<|start|> <|channel|> <|message|> <|constrain|> <|end|>",
        several=False,
    ),
}
