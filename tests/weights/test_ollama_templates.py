"""Go templates as Jinja. Each expected prompt is what ollama's own `template` package wrote."""

import pytest

from glasschat.engine.chat.template import ChatTemplate
from glasschat.weights.common.errors import UsageError
from glasschat.weights.ollama.go_syntax import UnsupportedTemplateError
from glasschat.weights.ollama.template import GoTemplate


def chat(*turns):
    roles = {"s": "system", "u": "user", "a": "assistant", "t": "tool"}
    return [{"role": roles[turn[0]], "content": turn[2:]} for turn in turns]


def render(source, messages, **switches):
    jinja = GoTemplate(source).to_jinja(has_bos=False, drops_thoughts=False)
    return ChatTemplate(jinja, {}).render(messages, **switches)


TALK = chat("s:Be kind.", "u:Hi", "a:Hello", "u:Né?")
CALL = {"function": {"name": "add", "arguments": {"b": [1, True], "a": "<é>"}}, "id": "c1"}
TOOLS = [*chat("u:Sum"), {"role": "assistant", "content": "", "tool_calls": [CALL]}, *chat("t:3")]
TURNS = """
{{- if or .System .Tools }}[S {{ .System }}{{ range .Tools }}{{ .Function.Parameters }}{{ end }}]
{{ end }}
{{- range $n, $_ := .Messages }}
    {{- $final := eq (len (slice $.Messages $n)) 1 }}
    {{- if eq .Role "user" "tool" }}[U {{ .Content }}]{{ if $final }}[A{{ end }}
    {{- else if eq .Role "assistant" }}[A {{ .Content }}
        {{- range .ToolCalls }}{{ .Function.Name }}{{ .Function.Arguments }}#{{ .ID }}{{ end }}
        {{- if not $final }}]{{ end }}
    {{- end }}
{{- end }}"""
EXCHANGE = "{{ if .System }}<{{ .System }}>{{ end }}Q: {{ .Prompt }}\nA: {{ .Response }}.\n"
THINKING = (
    "{{ range .Messages }}{{ if .Thinking }}<think>{{ .Thinking }}</think>{{ end }}({{ .Content }})"
    "{{ end }}{{ .Think }} {{ .IsThinkSet }}"
)
CASES = [
    (TURNS, TALK, {}, "[S Be kind.]\n[U Hi][A Hello][U Né?][A"),
    (TURNS, chat("u:a", "u:b", "a:c"), {}, "[U a\n\nb][A c"),
    (TURNS, chat("s:a", "u:b", "s:c"), {}, "[S a\n\nc]\n[U b]"),
    (TURNS, TOOLS, {}, '[U Sum][A add{"a":"\\u003cé\\u003e","b":[1,true]}#c1][U 3][A'),
    (EXCHANGE, TALK, {}, "<Be kind.>Q: Hi\nA: Hello.\nQ: Né?\nA: "),
    (EXCHANGE, chat("u:a", "s:b", "u:c", "a:d"), {}, "Q: a\nA: .\n<b>Q: c\nA: d"),
    ("[{{ .Prompt }}]", TALK, {}, "[Hi]Hello[Né?]"),
    ("{{ .Prompt }}{{ if .Response }}:{{ .Response }}!{{ end }}?", TALK, {}, "Hi:Hello!?Né?"),
    (THINKING, chat("u:a"), {}, "(a)true true"),
    (THINKING, chat("u:a"), {"enable_thinking": False}, "(a)false true"),
    (
        "{{ .Prompt }} {{ .Think }} {{ .IsThinkSet }} {{ .Suffix }}",
        chat("u:a"),
        {},
        "a false false <no value>",
    ),
    (
        '{{ $all := "" }}{{ range .Messages }}{{ if eq .Role "system" }}{{ continue }}{{ end }}'
        '{{ $all = printf "%s/%d" $all (len .Content) }}{{ $all := 0 }}{{ end }}{{ $all }}',
        TALK,
        {},
        "/2/5/4",
    ),
    (
        "{{ range .Messages }}{{ .Role }}{{ break }}{{ else }}none{{ end }}"
        "{{ with .Response }}a{{ else with $m := index .Messages 3 }}"
        '{{ slice .Content 1 3 | print "~" 1 2 }}'
        "{{ (index $.Messages 1).Content | json }}{{ end }}",
        TALK,
        {},
        'system~1 2é"Hi"',
    ),
    (
        "{{ range .Messages }}{{ range .ToolCalls }}{{ range $k, $v := .Function.Arguments }}"
        "{{ $k }}={{ json $v }};{{ end }}{{ end }}{{ end }}",
        TOOLS,
        {},
        'a="\\u003cé\\u003e";b=[1,true];',
    ),
    (
        '{% x %} {# y #}\r\n\\"🙂 {{- /* }} */ -}} {{ "}}\\t" }}{{ `\\n` }} {{-3}} {{ .Prompt }}\n',
        chat("u:{{ 1 }}"),
        {},
        '{% x %} {# y #}\r\n\\"🙂}}\t\\n -3 {{ 1 }}\n',
    ),
]


@pytest.mark.parametrize(
    ("source", "messages", "switches", "expected"), CASES, ids=range(len(CASES))
)
def test_the_prompt_is_ollamas(source, messages, switches, expected):
    assert render(source, messages, **switches) == expected


@pytest.mark.parametrize("reply", ["<think>\nhm</think>\n\nyes", "hm</think>yes"])
def test_an_earlier_replys_thought_is_kept_apart_from_its_text(reply):
    prompt = render(THINKING, chat("u:a", f"a:{reply}", "u:b"))
    assert prompt == "(a)<think>hm</think>(yes)(b)true true"


@pytest.mark.parametrize(
    ("source", "named"),
    [
        ("{{ .Prompt | html }}", "`html`"),
        ('{{ printf "%5s" .Prompt }}', "`printf`"),
        ("{{ .Prompt.__class__ }}", "`.__class__`"),
        ('{{ define "x" }}{{ end }}', "`define`"),
        ('{{ "\\xff" }}', "the string"),
        ("{{ $x = 1 }}", "an assignment to `\\$x`"),
        ("{{ print .Response }}", ".Response inside"),
        ("{{ if .System }}", "without its `end`"),
        ("{{ end }}", "a stray `end`"),
        ("{{ break }}", "outside a loop"),
        ("{{ (.Prompt }}", "not complete"),
        ("{{ .Prompt", "never closed"),
        ("{{ if 1 }}" * 100, "levels of nesting"),
        ("{{ 1 " + "| len " * 100 + "}}", "too long"),
        ("x" * 100_000, "more than 65,536 characters"),
    ],
    ids=lambda text: text[:24],
)
def test_what_cannot_be_translated_is_named(source, named):
    with pytest.raises(UnsupportedTemplateError, match=named):
        render(source, TALK)


@pytest.mark.parametrize(
    ("source", "messages", "switches"),
    [
        ("{{ .Messages }}", TALK, {}),
        ("{{ json (index .Messages 0) }}", TALK, {}),
        (EXCHANGE, TOOLS, {}),
        (TURNS, TALK, {"tools": [{"type": "function"}]}),
    ],
    ids=["list", "record", "role", "tools"],
)
def test_what_would_be_left_out_or_misprinted_is_refused(source, messages, switches):
    with pytest.raises(UsageError):
        render(source, messages, **switches)
