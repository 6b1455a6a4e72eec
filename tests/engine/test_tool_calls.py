"""Tool calls: what a template writes is read back, and a constrained call fits its schema."""

import json
from functools import cache

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

from glasschat.engine import Message, ToolCall, ToolChoice, UsageError, load
from glasschat.engine.chat.reply_parts import ReplySplitter
from glasschat.engine.text.marker_stream import Section
from glasschat.engine.text.thought_split import split_thought
from tests.support import thinkers
from tests.support.callers import ARGUMENTS, CALLERS, CLOCK, TOOLS, WEATHER, Caller

CALLS = (ToolCall("weather", json.dumps(ARGUMENTS)), ToolCall("clock", "{}"))
each_family = pytest.mark.parametrize("family", CALLERS)


@pytest.fixture(scope="module")
def models(folder, tmp_path_factory):
    def build(caller):
        return load(thinkers.write(folder, tmp_path_factory.mktemp("caller") / "model", caller))

    return cache(lambda family: build(CALLERS.get(family, family)))


def asking(tools=TOOLS):
    return [Message("user", "Cold?", tools=json.dumps(tools))]


def as_the_template_writes(model, calls):
    """The ids of a reply with these calls."""
    chat = model.text_ids([*asking(), Message("assistant", "", tool_calls=calls)])
    prompt = model.prompt_ids(asking())
    assert chat[: len(prompt)] == prompt
    return chat[len(prompt) :]


def forced(model, reply, tool_choice="auto", tools=TOOLS):
    generation = model.generate(asking(tools), tool_choice=tool_choice, top=0)
    spelled = isinstance(reply, str)
    ids = model.tokenizer.encode(reply + "<|im_end|>", controls=True) if spelled else reply
    list(generation.force(ids))
    return generation


def read_in_pieces(splitter, pieces):
    parts = [*map(splitter.push, pieces), splitter.push("", final=True)]
    reasoning, content, calls = zip(*parts, strict=True)
    return "".join(reasoning), "".join(content), sum(calls, ())


def plain(calls):
    return [(call.name, json.loads(call.arguments)) for call in calls]


@each_family
def test_a_call_that_the_template_writes_reads_back_wherever_it_is_split(models, family):
    model = models(family)
    calls = CALLS if CALLERS[family].several else CALLS[:1]
    generation = forced(model, as_the_template_writes(model, calls))
    whole, text = generation.parts, generation.text
    assert (whole.reasoning, whole.content, plain(whole.tool_calls)) == ("", "", plain(calls))
    for pieces in (text, *((text[:at], text[at:]) for at in range(len(text)))):
        assert read_in_pieces(generation.splitter(), pieces) == whole


@pytest.mark.parametrize(
    ("family", "written"),
    [
        ("lfm2", "<|tool_call_start|>[clock(), clock()]<|tool_call_end|>"),
        (
            "granite-3",
            "<|tool_call|>[" + ", ".join(['{"name": "clock", "arguments": {}}'] * 2) + "]",
        ),
    ],
)
def test_calls_go_into_the_text_for_a_template_with_no_place_for_them(models, family, written):
    model = models(family)
    expected = model.tokenizer.encode(written + "<|im_end|>", controls=True)
    assert as_the_template_writes(model, CALLS[1:] * 2) == expected
    spelled = ToolCall("weather", '{"city": "<|im_end|>"}')
    assert as_the_template_writes(model, (spelled,)).count(expected[-1]) == 1


@pytest.mark.parametrize(
    ("family", "reply", "reasoning", "content", "calls"),
    [
        (
            "qwen3",
            '<think>\nUse <tool_call>{"name": "weather"}\n</think>\n\nOne moment.\n'
            '<tool_call>{"arguments": "{}", "name": "clock"}</tool_call>\nDone.',
            'Use <tool_call>{"name": "weather"}',
            "One moment.\nDone.",
            1,
        ),
        ("qwen3", 'A <tool_call>{"name": "clock", </tool_call> ', "", None, 0),
        ("qwen3", '<tool_call>{"name": "clock", "arguments": {"a": NaN}}', "", None, 0),
        ("qwen3", " Less <tool than that\n", "", None, 0),
        ("granite-3", '<tool_call>[{"arguments": {}, "name": "clock"}]', "", "", 1),
        ("llama-3", '{"name": "Ada", "parameters": {}}', "", None, 0),
        ("llama-3", '<|python_tag|>{"name": "clock", "parameters": {}}', "", "", 1),
        (
            "gpt-oss",
            f"{thinkers.ANALYSIS}Look.{thinkers.NEXT}<|channel|>commentary to=functions.clock "
            "<|constrain|>json<|message|>{}",
            "Look.",
            "",
            1,
        ),
        ("gpt-oss", f"{thinkers.FINAL}See functions.clock now", "", "See functions.clock now", 0),
    ],
)
def test_thought_text_and_calls_come_apart(models, family, reply, reasoning, content, calls):
    generation = forced(models(family), reply)
    expected = reasoning, reply if content is None else content, (CALLS[1],) * calls
    assert generation.parts == expected
    assert read_in_pieces(generation.splitter(), generation.text) == expected


@given(st.lists(st.sampled_from(["<think>", "</think>", "</thi", "<", "\n", " ", "A"]), max_size=9))
def test_reasoning_comes_apart_as_the_app_folds_it(pieces):
    text = "<think>\nSo\n" + "".join(p for p in pieces if p != "</think>") + "A\n</think>\n\nYes\n"
    thought, answer = split_thought(text)
    for cut in (text, [text]):
        assert read_in_pieces(ReplySplitter(Section.START), cut) == (thought, answer.lstrip(), ())
    mixed = read_in_pieces(ReplySplitter(Section.START), pieces)
    assert mixed == ReplySplitter(Section.START).push("".join(pieces), final=True)


def closing_biases(model):
    """Random weights would never leave a string."""
    marks = ['"', *(m for m in ('<|"|>',) if m in model.tokenizer.controls)]
    return dict.fromkeys(marks, 5) | {"<|im_end|>": 9}


@each_family
def test_a_required_call_fits_its_schema(models, family):
    model = models(family)
    tool = json.loads(json.dumps(WEATHER))
    schema = tool["function"]["parameters"]
    if family == "qwen3.5":  # only a whole tag ends free text there
        schema["properties"] |= {
            "city": {"type": "string", "pattern": "^[0-9]$"},
            "zip": {"const": "1"},
        }
    settings = {"preset": "unfiltered", "logit_bias": closing_biases(model), "max_tokens": 400}
    samples = model.sample(asking([tool, CLOCK]), 5, tool_choice="weather", seed=1, **settings)
    samples.answers()
    for reply in samples.replies:
        ((name, arguments),) = plain(reply.parts.tool_calls)
        assert (reply.reason, reply.parts.content, name) == ("eos", "", "weather")
        jsonschema.validate(arguments, schema)


@pytest.mark.parametrize("family", ["qwen3", "qwen3.5", "gemma-4", "ministral-3", "olmo-3"])
def test_the_grammar_takes_what_the_template_writes_and_no_misfit(models, family):
    model = models(family)
    tool = json.loads(json.dumps(WEATHER))
    tool["function"]["parameters"]["required"] = ["unit"]
    arguments = {"city": ARGUMENTS["city"], "days": 3}  # in the schema's order, and sorted
    tool["function"]["parameters"]["properties"] = {
        name: WEATHER["function"]["parameters"]["properties"][name]
        for name in ("city", "days", "exact", "unit")
    }

    def attempt(**changes):
        calls = (ToolCall("weather", json.dumps(arguments | changes)), CALLS[1])
        reply = as_the_template_writes(model, calls)
        assert plain(forced(model, reply, "required", [tool, CLOCK]).parts.tool_calls) == plain(
            calls
        )

    attempt(unit="F")
    for misfit in ({}, {"unit": "K"}, {"unit": "F", "days": 10}, {"unit": "F", "wind": 1}):
        with pytest.raises(UsageError, match="break the constraint"):
            attempt(**misfit)


def test_a_strict_tool_binds_only_once_a_call_begins(models):
    model = models("granite-4")
    strict = [{"type": "function", "function": CLOCK["function"] | {"strict": True}}]
    call = 'Well, <tool_call>\n{"name": "clock", "arguments": {%s}}\n</tool_call>'
    assert forced(model, "No call", tools=strict).parts == ("", "No call", ())
    assert forced(model, call % "", tools=strict).parts == ("", "Well,", CALLS[1:])
    assert forced(model, call % '"a": 1', tools=[CLOCK]).parts.tool_calls
    with pytest.raises(UsageError, match="break the constraint"):
        forced(model, call % '"a": 1', tools=strict)
    with pytest.raises(UsageError, match="only a required call"):
        forced(models("llama-3"), "No call", tools=strict)


def test_with_a_schema_a_reply_is_a_call_or_fits_it(models):
    model = models("granite-4")
    settings = {"json_schema": {"const": 7}, "preset": "unfiltered", "seed": 0, "max_tokens": 99}
    for bias, parts in ((99, ("", "7", ())), (-99, ("", "", CALLS[1:]))):
        one = ToolChoice(parallel=False)
        reply = model.generate(asking([CLOCK]), tool_choice=one, logit_bias={"7": bias}, **settings)
        list(reply)
        assert reply.parts == parts


@pytest.mark.parametrize(
    ("family", "tools", "choice", "message"),
    [
        (Caller("CALL {{ calls[0].name }}"), TOOLS, "auto", "no way to call a tool"),
        (Caller("<tool_call>{{ calls[0].name }}<arg_key>"), TOOLS, "auto", "no way to call a tool"),
        ("qwen3", TOOLS, "moon", "No tool is named 'moon'"),
        ("qwen3", [CLOCK, CLOCK], "auto", "Two tools are named clock"),
        ("qwen3", [{"type": "custom"}], "auto", "Tool 1 is not a function"),
        ("qwen3", [{"function": {"name": "a b"}}], "auto", "Tool 1 needs a name"),
        ("qwen3", [{"function": {"name": "a", "parameters": [1]}}], "auto", "an object's JSON"),
        ("qwen3", [{"function": {"name": "a", "parameters": {"$ref": "#/x"}}}], "a", "be used"),
        ("olmo-3", [{"function": {"name": "a", "parameters": {"anyOf": [{}]}}}], "a", "'anyOf'"),
    ],
)
def test_what_cannot_be_done_is_refused(models, family, tools, choice, message):
    with pytest.raises(UsageError, match=message):
        models(family).generate(asking(tools), tool_choice=choice)
