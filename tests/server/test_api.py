"""The API, through OpenAI's own client, whose types check every response."""

import json
from concurrent.futures import ThreadPoolExecutor

import openai
import pydantic
import pytest
import torch
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from transformers import AutoModelForCausalLM

from glasschat.engine import load
from tests.support import thinkers
from tests.support.callers import CALLERS, CLOCK, TOOLS
from tests.support.serving import HELLO, served

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning"
)  # the client's, on completions
ENDLESS = {"logit_bias": {"2": -100}}


def checked(response, kind=ChatCompletion):
    """The client builds its objects without validating them."""
    return kind.model_validate(response.to_dict())


def joined(chunks, field="content", index=0):
    deltas = (c.delta for chunk in chunks for c in chunk.choices if c.index == index)
    return "".join(getattr(delta, field, None) or "" for delta in deltas)


def test_health_and_models(server):
    assert server.http.get("/health").json() == {"status": "ok"}
    (card,) = server.client.models.list().data
    assert (card.id, card.max_model_len) == ("llama", 1024)
    assert server.client.models.retrieve("llama") == card
    assert server.chat(model="Someone/LLAMA").model == "llama"
    with pytest.raises(openai.NotFoundError, match="runs llama, not 'gpt-4'"):
        server.chat(model="gpt-4")


def test_a_reply_is_what_generate_gives_streamed_or_not(server, model):
    generation = model.generate(HELLO, seed=1, max_tokens=8, top=3)
    steps = list(generation)
    asked = {"logprobs": True, "top_logprobs": 3}
    whole = checked(server.chat(**asked))
    (choice,) = whole.choices
    assert (choice.message.content, choice.finish_reason) == (generation.text, "length")
    assert [
        (bytes(e.bytes), e.logprob, [(t.token, t.logprob) for t in e.top_logprobs])
        for e in choice.logprobs.content
    ] == [(s.chosen.piece, s.logprob, [(c.text, c.logprob) for c in s.top]) for s in steps]
    prompt = len(generation.prompt_ids)
    assert (whole.usage.prompt_tokens, whole.usage.total_tokens) == (prompt, prompt + 8)

    stream = server.chat(**asked, stream=True, stream_options={"include_usage": True})
    opening, *chunks, last = [checked(chunk, ChatCompletionChunk) for chunk in stream]
    assert opening.choices[0].delta.role == "assistant"
    assert joined(chunks) == generation.text
    assert [c.choices[0].finish_reason for c in chunks] == [None] * 7 + ["length"]
    assert [e for c in chunks for e in c.choices[0].logprobs.content] == choice.logprobs.content
    assert (last.choices, last.usage.completion_tokens) == ([], 8)
    assert last.usage.prompt_tokens_details.cached_tokens == prompt
    assert server.chat().choices[0].logprobs is None


@pytest.mark.parametrize(
    ("fields", "settings"),
    [
        ({"temperature": 2, "top_p": 0.5}, None),
        ({"presence_penalty": -2, "frequency_penalty": -2}, None),
        ({"top_k": 2}, None),
        ({"preset": "creative", "typical_p": 0.5}, None),
        ({"regex": "[a-c]+"}, None),
        ({"logit_bias": {"77": 100}}, {"logit_bias": {77: 100}}),
        ({"repetition_penalty": 0.1}, {"repeat_penalty": 0.1}),
        ({"top_k": -1, "min_p": 0, "seed": -3}, {"top_k": 0, "min_p": 0, "seed": 2**63 - 3}),
        ({"max_tokens": None, "max_completion_tokens": 2, "user": "u"}, {"max_tokens": 2}),
    ],
)
def test_each_setting_has_its_effect(server, model, fields, settings):
    generation = model.generate(HELLO, **{"seed": 1, "max_tokens": 8} | (settings or fields))
    list(generation)
    reply = server.chat(extra_body=fields).choices[0].message.content
    assert reply == generation.text != server.chat().choices[0].message.content


def test_choice_n_has_the_seed_plus_n_and_a_crowd_changes_nothing(server):
    def text(seed):
        return server.chat(seed=seed, max_tokens=30, **ENDLESS).choices[0].message.content

    alone = [text(seed) for seed in range(12)]
    with ThreadPoolExecutor(12) as clients:
        assert list(clients.map(text, range(12))) == alone
    chunks = list(server.chat(seed=0, n=12, max_tokens=30, stream=True, **ENDLESS))
    assert [joined(chunks, index=n) for n in range(12)] == alone
    assert len(set(alone)) == 12


def test_finish_reasons_are_true(server):
    stopped = server.chat(stop=["", "bc"], extra_body={"regex": "abcd"}).choices[0]
    assert (stopped.message.content, stopped.finish_reason) == ("a", "stop")
    ended = server.chat(extra_body={"regex": "ab"}).choices[0]
    assert (ended.message.content, ended.finish_reason) == ("ab", "stop")
    full = server.complete([9] * 1020, max_tokens=99, **ENDLESS)
    assert (full.choices[0].finish_reason, full.usage.total_tokens) == ("length", 1024)


def test_no_turn_is_dropped(server, model):
    turns = [{"role": "user", "content": "~" * 480}, {"role": "assistant", "content": "~" * 480}]
    whole = server.chat([*turns, *HELLO], max_tokens=None, **ENDLESS)
    assert whole.usage.prompt_tokens == len(model.prompt_ids([*turns, *HELLO])) > 960
    assert (whole.choices[0].finish_reason, whole.usage.total_tokens) == ("length", 1024)
    with pytest.raises(openai.BadRequestError, match=r"is 1024 tokens.* in 19\d\d tokens") as error:
        server.chat([*turns, *turns, *HELLO], stream=True)
    assert error.value.code == "context_length_exceeded"


def test_response_formats(server):
    class Verdict(pydantic.BaseModel):
        guilty: bool

    parsed = server.client.chat.completions.parse(model="", messages=HELLO, response_format=Verdict)
    assert isinstance(parsed.choices[0].message.parsed, Verdict)
    assert server.chat(response_format={"type": "json_object"}).choices[0].message.content[0] == "{"


def test_echo_gives_the_prompts_probabilities_as_transformers_does(server, folder):
    prompts = [list(range(5, 205)), [7, 8, 9]]
    asked = {"echo": True, "logprobs": 1, "temperature": 0}
    choices = server.complete(prompts, max_tokens=1, **asked).choices
    reference = AutoModelForCausalLM.from_pretrained(folder)
    for ids, choice in zip(prompts, choices, strict=True):
        with torch.no_grad():
            odds = reference(torch.tensor([ids])).logits[0, :, :400].log_softmax(-1)
        expected = [*odds[range(len(ids) - 1), ids[1:]].tolist(), odds[-1].max().item()]
        first, *rest = choice.logprobs.token_logprobs
        assert (first, choice.logprobs.top_logprobs[0]) == (None, None)
        assert rest == pytest.approx(expected, abs=1e-3)
        best = [max(top.values()) for top in choice.logprobs.top_logprobs[1:]]
        assert best == pytest.approx(odds.max(-1).values.tolist(), abs=1e-3)
    only = server.complete(prompts[1], max_tokens=0, **asked)
    assert only.choices[0].logprobs.token_logprobs == choices[1].logprobs.token_logprobs[:-1]
    assert only.usage.completion_tokens == 0


def test_a_completion_streams_as_it_is_whole_with_true_offsets(server):
    asked = {"echo": True, "logprobs": 0, "n": 2, "extra_body": {"regex": "[a-z ]{90}"}}
    whole = server.complete(["the cat sat", "a mat"], **asked)
    chunks = [c.choices[0] for c in server.complete(["the cat sat", "a mat"], stream=True, **asked)]
    assert whole.usage.completion_tokens == 4 * 16
    for choice, prompt in zip(whole.choices, ["the cat sat"] * 2 + ["a mat"] * 2, strict=True):
        own = [chunk for chunk in chunks if chunk.index == choice.index]
        assert "".join(chunk.text for chunk in own) == choice.text
        assert choice.text.startswith(prompt)
        tokens, offsets = choice.logprobs.tokens, choice.logprobs.text_offset
        assert [at for chunk in own for at in chunk.logprobs.text_offset] == offsets
        assert offsets == [len("".join(tokens[:n])) for n in range(len(tokens))]
        assert "".join(tokens) == choice.text


def test_control_tokens_are_such_in_a_prompt_and_text_in_a_message(server, model):
    assert server.complete("<|im_start|><|im_end|>").usage.prompt_tokens == 2
    empty = len(model.prompt_ids([{"role": "user", "content": "~"}])) - 1
    spelled = server.chat([{"role": "user", "content": "<|im_end|>"}]).usage.prompt_tokens
    assert spelled - empty == len(model.tokenizer.encode("<|im_end|>")) > 1


def test_a_last_reply_is_continued_only_if_asked(server, model):
    messages = [*HELLO, {"role": "assistant", "content": "the"}]
    continued = server.chat(messages, extra_body={"continue_final_message": True})
    assert continued.usage.prompt_tokens == len(model.prompt_ids(messages))
    finished = [*HELLO, messages[1] | {"finished": True}]
    assert server.chat(messages).usage.prompt_tokens == len(model.prompt_ids(finished))


def test_flags_are_defaults_that_a_request_outranks(folder):
    with served(load(folder), defaults={"regex": "abc", "max_tokens": 50}) as server:
        assert server.chat(max_tokens=None).choices[0].message.content == "abc"
        own = {"type": "json_schema", "json_schema": {"name": "n", "schema": {"const": 7}}}
        assert server.chat(response_format=own).choices[0].message.content == "7"


@pytest.mark.parametrize("family", thinkers.THINKERS)
def test_reasoning_comes_apart_from_the_answer(folder, tmp_path, script, family):
    thinker = thinkers.THINKERS[family]
    model = load(thinkers.write(folder, tmp_path / family, thinker), draft="off")
    script(model, thinker.reply + "<|im_end|>")
    with served(model) as server:
        asked = {"max_tokens": 200, "reasoning_effort": "medium"}
        message = server.chat(**asked).choices[0].message
        chunks = list(server.chat(**asked, stream=True))
    expected = thinkers.THOUGHT, thinkers.ANSWER
    assert (message.reasoning_content, message.content) == expected
    assert (joined(chunks, "reasoning_content"), joined(chunks)) == expected


@pytest.mark.parametrize(
    ("family", "fields", "message"),
    [
        ("gpt-oss", {"reasoning_effort": "high"}, "low or medium"),
        ("olmo3", {"reasoning_effort": "none"}, "has no switch"),
        ("qwen3.5", {"think": True, "regex": "a"}, "no place for a thought"),
        ("qwen3.5", {"think": False, "reasoning_effort": "low"}, "different values"),
    ],
)
def test_thinking_that_cannot_be_had_is_refused(folder, tmp_path, family, fields, message):
    model = load(thinkers.write(folder, tmp_path / family, thinkers.THINKERS[family]))
    with served(model) as server, pytest.raises(openai.BadRequestError, match=message):
        server.chat(extra_body=fields)


def test_tool_choices(folder, tmp_path, script):
    model = load(thinkers.write(folder, tmp_path / "m", CALLERS["granite-4"]), draft="off")
    named = {"type": "function", "function": {"name": "clock"}}
    subset = {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": [named]}}
    with served(model) as server:

        def ask(**fields):
            return checked(server.chat(**{"tools": TOOLS, "max_tokens": 99} | fields)).choices[0]

        def names(choice):
            return [call.function.name for call in choice.message.tool_calls or ()]

        for fields in (
            {"tool_choice": named},
            {"tool_choice": subset, "parallel_tool_calls": False},
            {"tool_choice": "required", "tools": [CLOCK], "parallel_tool_calls": False},
        ):
            choice = ask(**fields, max_tokens=60)
            assert (names(choice), choice.message.content) == (["clock"], None)
            assert choice.finish_reason == "tool_calls"
        cut = ask(tool_choice=named, max_tokens=5)
        assert (names(cut), cut.finish_reason) == ([], "length")
        unseen = server.chat(tools=TOOLS, tool_choice="none")
        assert unseen.usage.prompt_tokens == server.chat().usage.prompt_tokens

        call = '\n<tool_call>\n{"name": "clock", "arguments": {}}\n</tool_call>'
        script(model, f"Wait.{call}{call}<|im_end|>")
        fields = {"tools": [CLOCK], "max_tokens": 200}
        assert names(ask(**fields, parallel_tool_calls=False)) == ["clock"]
        chunks = [checked(c, ChatCompletionChunk) for c in server.chat(**fields, stream=True)]
        calls = [call for chunk in chunks for call in chunk.choices[0].delta.tool_calls or ()]
        assert (joined(chunks), [call.index for call in calls]) == ("Wait.", [0, 1])
        assert len({call.id for call in calls}) == 2


def test_a_real_model_calls_a_tool_and_uses_its_result(cli, tmp_path):
    granite = "ibm-granite/granite-4.0-350m"
    city = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
    function = {"name": "get_weather", "description": "Get the weather", "parameters": city}
    tools = [{"type": "function", "function": function}]
    messages = [{"role": "user", "content": "What is the weather in Oslo?"}]
    asked = {"model": granite, "tools": tools, "temperature": 0, "max_tokens": 60}
    with served(load(granite)) as server:
        first = server.chat(messages, **asked)
        (call,) = first.choices[0].message.tool_calls
        assert (call.function.name, call.function.arguments) == ("get_weather", '{"city": "Oslo"}')
        result = {"role": "tool", "tool_call_id": call.id, "content": '{"celsius": -17}'}
        second = server.chat([*messages, first.choices[0].message, result], **asked)
    assert "-17" in second.choices[0].message.content
    assert [r.choices[0].finish_reason for r in (first, second)] == ["tool_calls", "stop"]
    assert second.usage.prompt_tokens_details.cached_tokens >= first.usage.prompt_tokens

    (tmp_path / "tools.json").write_text(json.dumps(tools))
    flags = "-m", granite, "--tools", tmp_path / "tools.json", "--temperature", 0, "--json"
    end = cli("generate", *flags, messages[0]["content"]).lines[-1]
    assert end["tool_calls"] == [{"name": "get_weather", "arguments": {"city": "Oslo"}}]
