"""`--server`, against a mock of each kind of server."""

import json
import math
from contextlib import ExitStack

import pytest
from hypothesis import given
from hypothesis import strategies as st

from glasschat.engine import GlasschatError, Message, Sampling
from glasschat.engine.generation.remote import RemoteModel
from glasschat.engine.generation.remote.alignment import Aligner
from glasschat.engine.generation.remote.chunks import Chunk, Entry
from glasschat.engine.generation.remote.servers.base import Query
from glasschat.engine.generation.remote.vocabulary import Vocabulary
from glasschat.engine.options import ModelOptions
from glasschat.engine.service.handlers import Handlers
from glasschat.engine.service.requests import Load, Place, Write
from glasschat.engine.steps import ToolCall
from glasschat.engine.text.thought_split import split_thought
from glasschat.weights.common.progress import ignore_progress
from tests.support.app import running
from tests.support.servers import (
    ASSISTANT,
    END,
    ODDS,
    THOUGHT,
    Llama,
    Ollama,
    OpenAi,
    RefusalError,
    Vllm,
    chunk,
    mocked,
    tokens_of,
)

HELLO = [Message("user", "Hello")]
KINDS = {
    "llama": (Llama, {}),
    "vllm": (Vllm, {}),
    "vllm in bursts": (Vllm, {"together": 3}),
    "vllm, /v1 alone": (Vllm, {"closed": ("/tokenize",)}),
    "ollama": (Ollama, {}),
    "ollama with a parser": (Ollama, {"template": "<|channel|>"}),
    "ollama, /v1 alone": (Ollama, {"closed": ("/api",)}),
    "openai": (OpenAi, {}),
}
EXACT = ["llama", "vllm", "ollama"]  # a reply goes on as a completion of the same prompt
REFUSING = [kind for kind in KINDS if kind != "ollama, /v1 alone"]  # what passes their window


@pytest.fixture
def serve():
    with ExitStack() as stack:

        def start(kind, *arguments, **traits):
            mock, usual = KINDS[kind]
            return stack.enter_context(mocked(mock(*arguments, **usual | traits)))

        yield start


def model_of(mock, name=None, **options):
    return RemoteModel(ModelOptions(name, server=mock.url, **options))


def reply(mock, messages=HELLO, **settings):
    generation = model_of(mock).generate(messages, **settings)
    return generation, list(generation)


def long_chat(turns):
    chat = [Message("system", "Be brief")]
    for number in range(turns):
        chat += [Message("user", f"ask{number} a b c d"), Message("assistant", "so a b c d")]
    return chat + HELLO


@pytest.mark.parametrize("kind", KINDS)
def test_tokens_are_ranked_by_probability_and_no_end_token_is_shown(serve, kind):
    generation, steps = reply(serve(kind))
    assert (generation.text, generation.reason) == ("Hi there!", "eos")
    assert [step.text for step in steps] == ["Hi", " there", "!", ""]
    for step in steps[:3]:
        assert (step.rank, step.logprob) == (3, math.log(ODDS))
        assert [c.text for c in step.top[:3]] == [" likely", " next", step.text]
        assert [c.rank for c in step.top] == [1, 2, 3, 4, 5]
        assert step.rest == pytest.approx(0.02)


def test_a_token_that_vllm_lists_only_for_being_chosen_has_no_rank(serve):
    rivals = {f" w{number}": 0.1 - number / 1000 for number in range(8)}
    step = reply(serve("vllm", rivals=rivals), top=3)[1][0]
    assert (step.rank, step.logprob) == (0, math.log(ODDS))
    assert [(c.text, c.rank) for c in step.top] == [(" w0", 1), (" w1", 2), (" w2", 3)]


@pytest.mark.parametrize("kind", ["llama", "vllm"])
def test_picking_the_end_token_ends_the_reply(serve, kind):
    generation = model_of(serve(kind)).generate(HELLO)
    generation.advance()
    generation.advance(generation.peek().top[3].id)
    assert (generation.text, generation.reason) == ("Hi", "eos")


@pytest.mark.parametrize(("kind", "piece"), [("vllm", ""), ("ollama", " \ufffd")])
def test_part_of_a_character_cannot_be_picked(serve, kind, piece):
    generation = model_of(serve(kind, rivals={piece: 0.5})).generate(HELLO)
    with pytest.raises(GlasschatError, match="part of a character"):
        generation.advance(generation.peek().top[0].id)


@pytest.mark.parametrize("opens_thought", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_a_thought_is_folded(serve, kind, opens_thought):
    generation, steps = reply(serve(kind, THOUGHT, opens_thought=opens_thought))
    thought, answer = split_thought(generation.text)
    assert (thought, answer.strip()) == ("Let me see.", "Hi there!")
    scored = [step.text for step in steps if not math.isnan(step.logprob)]
    assert {"Let", " me", " see", "Hi", " there"} <= set(scored)


def test_a_thought_with_no_odds_is_folded_and_may_use_up_the_limit(serve):
    mock = serve("openai", THOUGHT, logprobs=False)
    generation, steps = reply(mock)
    assert generation.text == "<think>Let me see.\n</think>Hi there!"
    assert all(math.isnan(step.logprob) for step in steps)
    mock.v1_chat_completions = lambda _: [chunk({"reasoning": "Let me see"}, finish="length")]
    generation, _ = reply(mock, max_tokens=3)
    assert (generation.text, generation.reason) == ("<think>Let me see", "length")


def test_an_earlier_thought_goes_back_in_its_own_field(serve):
    mock = serve("vllm")
    reply(mock, [*HELLO, Message("assistant", "<think>Hm</think>Hi"), *HELLO])
    earlier = mock.last["messages"][1]
    assert (earlier["content"], earlier["reasoning"]) == ("Hi", "Hm")


@pytest.mark.parametrize("opens_thought", [False, True])
@pytest.mark.parametrize("kind", EXACT)
def test_every_point_of_a_reply_is_resumed_with_the_same_prompt(serve, kind, opens_thought):
    mock = serve(kind, THOUGHT, opens_thought=opens_thought)
    model = model_of(mock)
    steps = list(model.generate(HELLO))
    text = "".join(step.text for step in steps)
    for index in range(1, len(steps)):
        generation = model.generate(HELLO, prefix=[step.token() for step in steps[:index]])
        list(generation)
        assert mock.prompts[-1].startswith(mock.prompts[0])
        assert generation.text == text


@pytest.mark.parametrize("kind", ["ollama with a parser", "ollama, /v1 alone", "vllm, /v1 alone"])
def test_a_thought_that_cannot_be_resumed_exactly_is_refused(serve, kind):
    model = model_of(serve(kind, THOUGHT))
    steps = list(model.generate(HELLO))
    with pytest.raises(GlasschatError, match="inside a thought"):
        model.generate(HELLO, prefix=[step.token() for step in steps[:3]]).peek()


def test_llama_server_resumes_a_thought_with_other_marks_from_its_own_field(serve):
    mock = serve("llama", THOUGHT, template="<|channel|>analysis {{ message.thinking }}")
    model = model_of(mock)
    prefix = [step.token() for step in model.generate(HELLO)][:3]
    rest = [chunk({"reasoning_content": " see"}), chunk({"content": "Hi"}, finish="stop")]
    mock.v1_chat_completions = lambda _: rest
    generation = model.generate(HELLO, prefix=prefix)
    list(generation)
    begun = {"role": "assistant", "content": "", "reasoning_content": "Let me"}
    assert (mock.last["messages"][-1], generation.text) == (begun, "<think>Let me see</think>Hi")


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "openai"])
def test_a_begun_reply_is_continued(serve, kind):
    generation, _ = reply(serve(kind), [*HELLO, Message("assistant", "Hi")])
    assert generation.text == " there!"


@pytest.mark.parametrize(
    "begun", [Message("assistant", "<think>\nLet"), Message("assistant", "", reasoning="Let")]
)
@pytest.mark.parametrize("kind", EXACT)
def test_a_begun_thought_is_continued(serve, kind, begun):
    generation, _ = reply(serve(kind, THOUGHT), [*HELLO, begun])
    assert "<think>\nLet" + generation.text == THOUGHT


def test_a_template_of_ollama_that_closes_the_turn_still_continues(serve):
    mock = serve("ollama", continues=False)
    assert reply(mock, [*HELLO, Message("assistant", "Hi")])[0].text == " there!"
    assert mock.prompts[-1].count(ASSISTANT) == 1


def test_a_server_that_would_start_another_turn_is_not_asked_to_continue(serve):
    with pytest.raises(GlasschatError, match="cannot go on from a begun reply"):
        reply(serve("openai"), [*HELLO, Message("assistant", "Hi")])


def test_a_finished_reply_is_never_continued(serve):
    messages = [*HELLO, Message("assistant", "Hi", finished=True)]
    assert reply(serve("vllm"), messages)[0].text == "Hi there!"
    for kind in ("llama", "ollama"):
        with pytest.raises(GlasschatError, match="finished reply"):
            reply(serve(kind), messages)


@pytest.mark.parametrize("kind", KINDS)
def test_tools_their_calls_and_reasoning_reach_the_server(serve, kind):
    tools = [{"type": "function", "function": {"name": "weather"}}]
    call = ToolCall("weather", '{"city": "Oslo"}', "call-1")
    messages = [
        Message("user", "Is it cold?", tools=json.dumps(tools)),
        Message("assistant", "", reasoning="Look it up", tool_calls=(call,)),
        Message("tool", "3 degrees", tool_call_id="call-1"),
    ]
    mock = serve(kind)
    reply(mock, messages)
    sent = [body for _, body in mock.requests if body and "messages" in body][-1]
    _, asking, result = sent["messages"]
    assert (sent["tools"], result["tool_call_id"]) == (tools, "call-1")
    if kind in ("ollama", "ollama with a parser"):
        assert asking["tool_calls"][0]["function"]["arguments"] == {"city": "Oslo"}
        assert (asking["thinking"], result["tool_name"]) == ("Look it up", "weather")
    else:
        assert asking["tool_calls"][0]["function"]["arguments"] == call.arguments
        field = "reasoning_content" if kind in ("llama", "openai") else "reasoning"
        assert asking[field] == "Look it up"


def test_a_tool_call_that_the_server_parsed_is_not_lost(serve):
    mock = serve("openai")
    parts = [{"name": "weather", "arguments": '{"city"'}, {"arguments": ': "Oslo"}'}]
    events = [chunk({"tool_calls": [{"index": 0, "function": part}]}) for part in parts]
    mock.v1_chat_completions = lambda _: [*events, chunk({}, finish="tool_calls")]
    call = json.loads(reply(mock)[0].text.split("\n")[1])
    assert call == {"name": "weather", "arguments": {"city": "Oslo"}}


@pytest.mark.parametrize("kind", KINDS)
def test_a_limit_past_the_window_drops_nothing(serve, kind):
    generation, steps = reply(serve(kind, window=200), long_chat(2), max_tokens=1024)
    assert (generation.text, generation.source.dropped_tokens()) == ("Hi there!", 0)
    assert {step.dropped for step in steps} == {0}


@pytest.mark.parametrize("kind", REFUSING)
def test_a_long_chat_loses_whole_oldest_turns_and_says_so(serve, kind):
    mock, chat = serve(kind, window=200), long_chat(30)
    generation, steps = reply(mock, chat)
    (dropped,) = {step.dropped for step in steps}
    assert generation.text == "Hi there!"
    assert dropped % 2 == 0
    assert 0 < dropped < 58
    kept = [chat[0], *chat[1 + dropped :]]
    assert mock.prompts[-1] == mock.render([message.as_dict() for message in kept], False)
    whole = mock.render([message.as_dict() for message in chat], False)
    lost = len(tokens_of(whole)) - len(tokens_of(mock.prompts[-1]))
    if kind in ("llama", "vllm"):
        assert generation.source.dropped_tokens() == lost
        assert steps[0].context_tokens == len(generation.prompt_ids) == len(tokens_of(whole)) - lost
    else:
        assert generation.source.dropped_tokens() == pytest.approx(lost, rel=0.35)


def test_the_cut_of_the_last_turn_is_kept_so_that_the_servers_cache_stays_warm(serve):
    _, steps = reply(serve("llama"), long_chat(5), dropped=3)
    assert steps[0].dropped == 4


def test_a_window_that_is_given_keeps_an_ollama_behind_a_gateway_from_cutting(serve):
    mock = serve("ollama, /v1 alone", window=200)
    model = model_of(mock, context=200)
    assert "--context" in model.info.notices[0]
    assert next(iter(model.generate(long_chat(30)))).dropped
    assert "Be brief" in mock.prompts[-1]


@pytest.mark.parametrize("kind", [*EXACT, "vllm, /v1 alone", "ollama with a parser"])
def test_a_reply_that_fills_the_window_drops_more_and_then_ends(serve, kind):
    script = "go" + " a" * 300
    mock = serve(kind, script, window=120)
    generation, steps = reply(mock, long_chat(2))
    assert (steps[0].dropped, steps[-1].dropped, generation.reason) == (0, 4, "window")
    assert script.startswith(generation.text)
    used = len(tokens_of(mock.prompts[-1].rpartition(ASSISTANT)[0] + ASSISTANT + generation.text))
    assert used == 120


@pytest.mark.parametrize("kind", REFUSING)
def test_a_message_that_cannot_fit_is_refused_with_the_reason(cli, serve, kind):
    result = cli("generate", "--server", serve(kind, window=100).url, "a " * 200)
    assert result.status
    assert "does not fit the server's context window" in result.err
    assert "100" in result.err or "exceeds the context length" in result.err


def test_the_command_tells_of_a_cut(cli, serve, tmp_path):
    file = tmp_path / "chat.json"
    file.write_text(json.dumps([message.as_dict() for message in long_chat(30)]))
    result = cli("generate", "--server", serve("vllm", window=200).url, "--messages", file)
    assert (result.out, "dropped" in result.err) == ("Hi there!\n", True)


@pytest.mark.parametrize("kind", KINDS)
def test_an_error_in_mid_stream_keeps_the_text_and_gives_the_servers_message(serve, kind):
    mock = serve(kind, "one two three four five six seven eight nine ten eleven", fail_after=4)
    handlers, steps = Handlers(ignore_progress), []
    (info,) = handlers.handle(Load(ModelOptions(server=mock.url)))

    def write():
        for event in filter(None, handlers.handle(Write(Place(HELLO, info.sampling)))):
            steps.extend(event.steps)

    with pytest.raises(GlasschatError, match="stopped with an error: CUDA out of memory"):
        write()
    assert "".join(step.text for step in steps).startswith("one two three")


@pytest.mark.parametrize(
    ("status", "body", "expected"),
    [
        (400, {"object": "error", "message": "Bad seed"}, "answered 400: Bad seed"),
        (422, {"detail": "No such field"}, "answered 422: No such field"),
        (500, {"error": '{"error": {"message": "Passed on"}}'}, "answered 500: Passed on"),
        (502, "Bad Gateway", "answered 502: Bad Gateway"),
        (403, {"error": "sk-123 has expired"}, "answered 403: … has expired"),
        (200, [chunk({"content": "Hi"}, finish="abort")], "cut the reply short (abort)"),
        (200, [chunk({"content": "Hi"})], "broke off its answer"),
        (200, [{"choices": [7]}], "not of OpenAI's API"),
    ],
)
def test_a_failure_is_told_as_it_is(cli, serve, monkeypatch, status, body, expected):
    def fail(_):
        raise RefusalError(status, body)

    monkeypatch.setenv("GLASSCHAT_API_KEY", "sk-123")
    result = cli("generate", "--server", serve("openai", v1_chat_completions=fail).url, "hi")
    assert (result.status, expected in result.err) == (1, True), result.err


@pytest.mark.parametrize(
    "failure",
    [
        RefusalError(400, "Invalid route"),
        RefusalError(502, "Bad Gateway"),
        ConnectionAbortedError(),
    ],
    ids=["400", "502", "hangs up"],
)
@pytest.mark.parametrize(("kind", "path"), [("vllm", "tokenize"), ("ollama", "api_version")])
def test_a_gateway_may_turn_down_a_servers_own_paths_in_any_way(serve, kind, path, failure):
    def fail(_):
        raise failure

    assert reply(serve(kind, **{path: fail}))[0].text == "Hi there!"


@pytest.mark.parametrize("kind", EXACT)
def test_a_line_separator_in_a_reply_does_not_split_its_event(serve, kind):
    assert reply(serve(kind, "a\u2028b\x85c"))[0].text == "a\u2028b\x85c"


@pytest.mark.parametrize(
    ("kind", "penalty"),
    [("llama", "repeat_penalty"), ("vllm", "repetition_penalty"), ("ollama", "repeat_penalty")],
)
def test_settings_go_where_the_server_reads_them(serve, kind, penalty):
    mock = serve(kind)
    reply(mock, top_k=7, min_p=0.2, repeat_penalty=1.3, think=False)
    sent = mock.last.get("options", mock.last)
    assert (sent["top_k"], sent["min_p"], sent[penalty]) == (7, 0.2, 1.3)
    chat = [body for _, body in mock.requests if body and "messages" in body][-1]
    assert chat.get("think", chat.get("chat_template_kwargs", {}).get("enable_thinking")) is False


@pytest.mark.parametrize(
    ("traits", "flags"),
    [
        ({"closed": ("/api",)}, ("--top-k", 5)),
        ({"closed": ("/api",)}, ("--think", "off")),
        ({"version": "0.9.6"}, ("--min-p", 0.1)),
        ({"version": "0.24.0"}, ("--repeat-penalty", 1.2)),
        ({}, ("--adapter", "lora")),
        ({}, ("--regex", "a+")),
    ],
)
def test_a_setting_that_would_be_ignored_is_refused(cli, serve, traits, flags):
    mock = serve("ollama", **traits)
    result = cli("generate", "--server", mock.url, *flags, "hi")
    assert result.status
    assert flags[0].lstrip("-") in result.err
    assert not mock.prompts


@pytest.mark.parametrize("kind", ["llama", "ollama"])
def test_a_model_that_always_thinks_has_no_switch(serve, kind):
    with pytest.raises(GlasschatError, match="cannot apply think"):
        reply(serve(kind, has_switch=False), think=False)


def test_a_reply_that_is_cut_where_a_stop_string_may_begin_is_whole(serve):
    events = [chunk({"content": "Hi"}), chunk({"content": " th"}, finish="length")]
    generation, steps = reply(serve("openai", v1_chat_completions=lambda _: events), stop="the")
    assert ("".join(step.text for step in steps), generation.reason) == ("Hi th", "length")


def test_an_answer_that_is_not_streamed_and_odds_that_are_withheld_are_read(serve):
    odds = {"content": [{"token": "Hi", "logprob": -9999.0}]}
    whole = {"choices": [{"message": {"content": "Hi"}, "logprobs": odds, "finish_reason": "stop"}]}
    _, (step, _) = reply(serve("openai", v1_chat_completions=lambda _: whole))
    assert (step.text, math.isnan(step.logprob)) == ("Hi", True)


def test_an_unknown_server_gets_only_what_was_set(serve):
    mock = serve("openai")
    generation, _ = reply(mock)
    assert not mock.last.keys() & {"top_k", "min_p", "repeat_penalty", "chat_template_kwargs"}
    assert (generation.sampling.top_k, generation.sampling.min_p) == (0, 0)
    reply(mock, top_k=5)
    assert mock.last["top_k"] == 5
    assert "may ignore" in model_of(mock).info.notices[0]
    assert "--threads" in model_of(mock, threads=2).info.notices[1]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (None, "qwen3:8b"),
        ("llama3.2", "llama3.2:latest"),
        ("Llama3.2:1B", "llama3.2:1b"),
        ("tuned", "acme/tuned:latest"),
    ],
)
def test_a_name_is_matched_as_ollama_matches_it(serve, name, expected):
    others = ("llama3.2:1b", "llama3.2:latest", "acme/llama3.2:latest", "acme/tuned:latest")
    mock = serve("ollama", name="qwen3:8b", others=others)
    list(model_of(mock, name).generate(HELLO))
    assert mock.last["model"] == expected
    with pytest.raises(GlasschatError, match=r"no model qwen3\. Choose from: qwen3:8b"):
        model_of(mock, "qwen3")


WORDS = st.sampled_from(["a", " a", "ab", " ", "\n", "猫", " 猫", "."])


@given(st.lists(st.tuples(WORDS, st.booleans(), st.booleans())), st.booleans())
def test_the_text_is_the_servers_whichever_entries_it_leaves_out_or_sends_early(tokens, spelled):
    aligner = Aligner(Vocabulary(), Query((), Sampling()))
    steps, text = [], ""
    for token, listed, held in tokens:
        entries = (Entry(token.encode(), -1.0),) if listed else ()
        text += token
        steps += aligner.push(Chunk("" if held else text, entries=entries))
        text = text if held else ""
    end = Chunk(text + END if spelled else text, "", (Entry(END.encode(), -1.0),), "stop")
    *steps, last = [*steps, *aligner.push(end)]
    assert last.ends
    assert b"".join(step.chosen.piece for step in steps).decode() == "".join(t[0] for t in tokens)


async def test_a_cut_and_a_setting_that_the_server_lacks_are_in_view(serve):
    async with running(None, server=serve("openai", window=60).url, dry_multiplier=1.0) as app:
        await app.press("ctrl+s")
        await app.sees("The server lacks this. Set it to 0.")
        await app.press("f4", "escape")
        for _ in range(3):
            await app.send("a b c d e f g h i j k l")
        assert (app.leaf.text, "oldest dropped" in app.text) == ("Hi there!", True)


async def test_the_app_shows_only_what_a_server_applies_and_lists_its_models(serve, folder):
    mock = serve("ollama, /v1 alone", others=("qwen3:8b",))
    async with running(None, server=mock.url) as app:
        await app.sees("It ignores top-k")
        await app.send("Hello")
        assert (app.leaf.text, app.leaf.sampling.top_k) == ("Hi there!", 0)
        await app.press("ctrl+s")
        shown = [field.name for field in app.app.screen.query("Input") if field.parent.display]
        assert "top_p" in shown
        assert not {"top_k", "min_p", "think", "dry_base"} & set(shown)
        await app.press("escape", "ctrl+l")
        await app.sees("qwen3:8b")
        await app.press("down", "enter")
        await app.until(lambda: app.engine.info and app.engine.info.name == "qwen3:8b")
        await app.send("Again")
        assert mock.last["model"] == "qwen3:8b"
        await app.press("ctrl+l")
        await app.answer(str(folder))
        await app.until(lambda: app.engine.info and app.engine.info.spec)
