"""`glasschat serve` as a process, what it records, and our own commands beside it."""

import json
import re
import signal
import socket
import subprocess
from contextlib import closing, contextmanager

import openai
import pytest

from benchmarks.common import GLASSCHAT
from glasschat.engine import Message, load
from glasschat.engine.loader import open_model
from glasschat.engine.options import ModelOptions
from glasschat.tui.conversations.database import store_path
from glasschat.tui.conversations.store import Store
from glasschat.weights.common.progress import ignore_progress
from tests.platforms.marks import posix_only
from tests.support import thinkers
from tests.support.app import running
from tests.support.callers import CALLERS, CLOCK
from tests.support.serving import HELLO, Served, served

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning"
)  # the client's, on completions
SECRET = [{"role": "user", "content": "xyzzy"}]


@contextmanager
def started(folder, *flags):
    command = [GLASSCHAT, "serve", "-m", folder, "--port", "0", *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            line = next(line for line in process.stderr if line.startswith("Serving"))
            server = Served(re.search(r"http://127\.0\.0\.1:\d+", line)[0])
            with server.http:
                yield server, process
        finally:
            process.kill()


def stored():
    with closing(Store(store_path())) as store:
        return [conversation.duplicate() for conversation in store.load_all()]


@posix_only
def test_without_record_no_text_is_kept_or_shown(folder, home):
    with started(folder, "--name", "mine", "--allow-origin", "HTTPS://example.com:443/") as both:
        server, process = both
        server.chat(SECRET, model="mine", extra_headers={"Origin": "https://example.com"})
        with pytest.raises(openai.BadRequestError):
            server.chat([{"role": "user", "content": [{"type": "xyzzy"}]}])
        server.http.get("/xyzzy")
        process.send_signal(signal.SIGINT)
        log = process.stderr.read()
        assert process.wait() == 130
    lines = [line[9:] for line in log.rstrip().splitlines()]
    assert re.fullmatch(r"chat length · \d+ in · 8 out · first [\d.]+ s · [\d.]+ tok/s", lines[0])
    assert lines[1:] == ["chat 400 invalid_request", "     404 unknown_url"]
    assert [path.name for path in home.iterdir()] == ["cache"]


@posix_only
async def test_what_is_recorded_opens_in_the_app_even_after_a_shutdown(folder, model):
    with started(folder, "--record") as (server, process):
        server.complete([[5, 1, 9], model.tokenizer.encode("t") + model.tokenizer.encode("he")])
        begun = [*HELLO, {"role": "assistant", "content": "the cat"}]
        continued = server.chat(begun, extra_body={"continue_final_message": True})
        stream = server.chat(stream=True, n=64, max_tokens=None, logit_bias={"2": -100})
        next(chunk for chunk in stream if chunk.choices[0].delta.content)
        reply = server.chat(SECRET, n=2, temperature=1.5, logprobs=True, top_logprobs=1)
        process.terminate()
        with pytest.raises(openai.APIError, match="shutting down"):
            list(stream)
        assert "Traceback" not in process.stderr.read()
        assert process.wait() == -signal.SIGTERM
    assert len(reply.choices[0].logprobs.content[0].top_logprobs) == 1
    raw, retokenized, went_on, asked, cut = stored()
    assert load(folder, special=True).prompt_ids(raw.path()[0].text) == [5, 1, 9]
    assert (raw.title, retokenized.title) == ("", "Sent as other token ids: the")
    assert went_on.leaf.text == "the cat" + continued.choices[0].message.content
    assert cut.leaf.reason == "cancelled"
    for node, choice, seed in zip(asked.leaf.siblings, reply.choices, (1, 2), strict=True):
        assert node.steps == list(model.generate(SECRET, seed=seed, temperature=1.5, max_tokens=8))
        assert node.text == choice.message.content
    with closing(Store(store_path())) as store:
        store.delete(store.load("last").id)
    async with running(None, launch={"resume": True}) as chat:
        assert chat.engine.info.name == "llama"
        assert (chat.leaf.text, chat.leaf.steps) == (asked.leaf.text, asked.leaf.steps)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--host", "0.0.0.0"], "needs a key"),
        (["--allow-origin", "*"], "is no origin"),
        (["--allow-host", "*"], "is no host name"),
        (["--no-special"], "read as such"),
        (["--ban", "two words"], "not one token"),
    ],
)
def test_flags_that_are_refused(cli, folder, monkeypatch, flags, message):
    monkeypatch.setenv("GLASSCHAT_API_KEY", "not for this")
    monkeypatch.setenv("GLASSCHAT_SERVE_KEY", " ")
    result = cli("serve", "-m", folder, "--port", 0, *flags)
    assert (result.status, message in result.err) == (2, True)


def test_a_port_in_use_is_told_before_any_model_is_loaded(cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = cli("serve", "-m", "./nowhere", "--port", taken.getsockname()[1])
    assert (result.status, "another --port" in result.err) == (1, True)


def test_our_own_client_gets_the_steps_of_the_local_model(cli, smol):
    question = "Name <|im_end|> three rivers."
    settings = {"seed": 4, "max_tokens": 12, "top_k": 0, "min_p": 0.0, "temperature": 1.2}
    steps = list(smol.generate([Message("user", question)], **settings, top=10))
    flags = [part for k, v in settings.items() for part in (f"--{k.replace('_', '-')}", v)]
    with served(smol) as server:
        result = cli("generate", "--server", server.url, *flags, "--json", question)
        remote = open_model(ModelOptions(server=server.url), ignore_progress)
        branch = remote.generate([Message("user", question)], temperature=0)
        branch.advance(steps[0].text)
        after_branch = branch.advance()
        old = [Message("user", "word " * 9000), Message("assistant", "Yes.")]
        cut = next(iter(remote.generate([*old, Message("user", "Hi")])))
    _, *tokens, _ = result.lines
    assert [(t["id"], t["logprob"], [c["id"] for c in t["top"]]) for t in tokens] == [
        (step.id, step.logprob, [c.id for c in step.top]) for step in steps
    ]
    assert (after_branch.id, after_branch.logprob) == (steps[1].top[0].id, steps[1].top[0].logprob)
    assert cut.dropped == 2


def test_our_own_client_gets_a_thought_with_its_odds(cli, folder, tmp_path, script):
    thinker = thinkers.THINKERS["olmo3"]
    model = load(thinkers.write(folder, tmp_path / "thinker", thinker), draft="off")
    script(model, thinker.reply + "<|im_end|>")
    with served(model) as server:
        _, *tokens, end = cli("generate", "--server", server.url, "--json", "Hello").lines
    assert (end["text"], end["reason"]) == (thinker.text, "eos")
    assert None not in [token["logprob"] for token in tokens if token["text"].isalpha()]


def test_generate_offers_tools_and_reads_its_own_calls_back(cli, folder, tmp_path):
    caller = thinkers.write(folder, tmp_path / "caller", CALLERS["granite-4"])
    (tools := tmp_path / "tools.json").write_text(json.dumps({"tools": [CLOCK]}), "utf-8-sig")
    flags = "generate", "-m", caller, "--tools", tools, "--json"
    called = cli(*flags, "--tool-choice", "clock", "--save", "When?")
    end = called.lines[-1]
    assert (end["tool_calls"], end["content"]) == ([{"name": "clock", "arguments": {}}], "")
    assert cli(*flags, "--max-tokens", 2, "-c", "Again").lines[-1]["tool_calls"] == []

    asked = json.dumps({"role": "user", "content": "When?"})
    result = json.dumps({"role": "tool", "content": "Noon"})
    chat = "\n".join([asked, called.out, result]).encode()
    start = cli(*flags, "--max-tokens", 1, "--messages", "-", stdin=chat).lines[0]
    tokenizer = load(caller).tokenizer
    assert f"{end['text']}<|im_end|><|im_start|>tool\nNoon" in tokenizer.decode(start["prompt_ids"])
    assert start["prompt_ids"].count(tokenizer.controls["<tool_call>"]) == 1

    cut = cli(*flags, "--tool-choice", "required", "--max-tokens", 3, "When?")
    assert (cut.status, "Raise --max-tokens" in cut.err) == (1, True)
    refused = cli("generate", "-m", folder, "--tools", tools, "When?")
    assert (refused.status, "no way to call a tool" in refused.err) == (2, True)
