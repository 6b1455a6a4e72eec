"""Who is let in, what is refused, and what a client that leaves gives back."""

import json
import socket
from contextlib import ExitStack

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from glasschat.engine import load
from glasschat.engine.sampling.settings import SETTINGS
from glasschat.tui.server import endpoints
from glasschat.tui.server.bodies.chat import ChatBody
from glasschat.tui.server.bodies.completion import CompletionBody
from glasschat.tui.server.guards import Access
from tests.support.callers import CLOCK
from tests.support.serving import HELLO, served
from tests.support.waiting import HANG_SECONDS, until

CHAT = "/v1/chat/completions"
TEXT = "/v1/completions"
BRIEF = {"messages": HELLO, "max_tokens": 1}
LONG = {"messages": HELLO, "n": 128, "logit_bias": {"2": -100}}


def refusal(response):
    error = response.json()["error"]
    assert error.keys() == {"message", "type", "param", "code"}
    return response.status_code, error["code"]


def connect(server, head, body=b""):
    address = "127.0.0.1", server.http.base_url.port
    connection = socket.create_connection(address, timeout=HANG_SECONDS)
    connection.sendall(f"POST {CHAT} HTTP/1.1\r\nHost: localhost\r\n{head}\r\n\r\n".encode() + body)
    return connection


@pytest.mark.parametrize(
    ("headers", "code"),
    [
        ({"Origin": "https://example.com"}, "origin_not_allowed"),
        ({"Origin": "http://localhost:3000"}, "origin_not_allowed"),
        ({"Origin": "null"}, "origin_not_allowed"),
        ({"Host": "example.com:8080"}, "host_not_allowed"),
        ({"Host": "localhost.example.com"}, "host_not_allowed"),
        ({"Host": "127.0.0.1.example.com"}, "host_not_allowed"),
        ({"Host": "["}, "host_not_allowed"),
    ],
)
def test_no_page_and_no_strange_name_gets_in(server, headers, code):
    for method, path in (("POST", CHAT), ("OPTIONS", CHAT), ("GET", "/health")):
        response = server.http.request(method, path, json=BRIEF, headers=headers)
        assert refusal(response) == (403, code)
        assert "access-control-allow-origin" not in response.headers


def test_the_key_and_what_flags_let_in(folder):
    page = "https://example.com"
    with served(load(folder), Access("sésame", {"box.example"}, {page})) as server:
        for wrong in (b"", b"Bearer", b"Bearer s", "Basic sésame".encode(), b"Bearer \xff"):
            response = server.http.get("/v1/models", headers={"Authorization": wrong})
            assert refusal(response) == (401, "invalid_api_key")
        assert refusal(server.http.post(CHAT, json=BRIEF)) == (401, "invalid_api_key")
        assert server.http.get("/health").status_code == 200
        preflight = {"Origin": page, "Access-Control-Request-Method": "POST"}
        assert server.http.options(CHAT, headers=preflight).status_code == 200
        key = {"Authorization": "bearer sésame".encode()}
        for host in ("BOX.example:80", "localhost", "[::1]:8080"):
            response = server.http.post(
                CHAT, json=BRIEF, headers=key | {"Origin": page, "Host": host}
            )
            assert response.status_code == 200
            assert response.headers["access-control-allow-origin"] == page
        other = key | {"Origin": f"{page}.example"}
        assert refusal(server.http.post(CHAT, json=BRIEF, headers=other))[0] == 403


@pytest.mark.parametrize(
    ("path", "fields", "message"),
    [
        (CHAT, {"mirostat": 2}, "'mirostat' is not supported"),
        (CHAT, {"functions": []}, "'functions' is not supported"),
        (CHAT, {"chat_template_kwargs": {"documents": []}}, "documents"),
        (CHAT, {"modalities": ["audio"]}, "modalities"),
        (CHAT, {"n": 129}, "less than or equal to 128"),
        (CHAT, {"stream": "yes"}, "stream"),
        (CHAT, {"top_logprobs": 2}, "needs logprobs"),
        (CHAT, {"logprobs": True, "top_logprobs": 21}, "20"),
        (CHAT, {"max_completion_tokens": 2}, "different values"),
        (CHAT, {"temperature": -1}, "temperature must be"),
        (CHAT, {"stop": ["a"] * 65}, "stop"),
        (CHAT, {"logit_bias": {"400": 1}}, "from 0 to 399"),
        (CHAT, {"regex": "("}, "regex cannot be used"),
        (CHAT, {"tools": [CLOCK]}, "no way to call a tool"),
        (CHAT, {"messages": []}, "messages"),
        (CHAT, {"messages": HELLO * 10_001}, "10000"),
        (CHAT, {"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, "image_url"),
        (CHAT, {"messages": [{"role": "user", "content": "word " * 200_000}] * 9}, "or more"),
        (CHAT, {"messages": [{"role": "user", "content": ["a"] * 20_001}]}, "20,000 parts"),
        (CHAT, {"json_schema": {"const": "a" * (1 << 20)}}, "larger than 1 MB"),
        (CHAT, {"add_generation_prompt": False}, "opposite"),
        (TEXT, {"prompt": [5, 400]}, "from 0 to 399"),
        (TEXT, {"prompt": [5, "a"]}, "text or token ids"),
        (TEXT, {"prompt": ""}, "empty"),
        (TEXT, {"prompt": ["a"] * 5, "n": 128}, "at most 512"),
        (TEXT, {"prompt": "a", "suffix": "b"}, "suffix"),
        (TEXT, {"prompt": "a", "best_of": 3}, "best_of"),
        (TEXT, {"prompt": "a", "max_tokens": -1}, "max-tokens must be"),
    ],
)
def test_a_field_is_honoured_or_refused(server, path, fields, message):
    response = server.http.post(path, json=(BRIEF if path == CHAT else {}) | fields)
    assert refusal(response)[0] == 400
    assert message in response.json()["error"]["message"]


def test_a_request_opens_no_path_and_no_model(server, tmp_path, folder):
    (schema := tmp_path / "schema.json").write_text('{"const": 7}')
    elsewhere = {"$ref": schema.as_uri()}
    for fields in ({"json_schema": str(schema)}, {"json_schema": elsewhere}, {"adapter": "a/b"}):
        assert refusal(server.http.post(CHAT, json=BRIEF | fields))[0] == 400
    for name in (str(folder.parent), "HuggingFaceTB/SmolLM2-135M-Instruct"):
        response = server.http.post(CHAT, json=BRIEF | {"model": name})
        assert refusal(response) == (404, "model_not_found")


@pytest.mark.parametrize(
    "body",
    [b"", b"{", b"[]", b"\xff", b'{"n": NaN}', b'{"model": "\\ud800"}', b"[" * 1_000_000],
    ids=range(7),
)
def test_a_body_that_is_no_json_object_is_refused(server, body):
    assert refusal(server.http.post(CHAT, content=body))[0] == 400


@pytest.mark.parametrize(("depth", "status"), [(199, 200), (201, 400)])
def test_nesting_has_its_stated_limit(server, depth, status):
    nested = json.loads("[" * depth + "1" + "]" * depth)
    assert server.http.post(CHAT, json=BRIEF | {"metadata": nested}).status_code == status


def test_a_body_as_windows_saves_it_is_read(server):
    body = json.dumps(BRIEF, indent=1).replace("\n", "\r\n").encode("utf-8-sig")
    assert server.http.post(CHAT, content=body).status_code == 200


def test_other_paths_and_methods_get_the_usual_shape(server):
    assert refusal(server.http.post("/v1/embeddings")) == (404, "unknown_url")
    assert refusal(server.http.get(CHAT))[0] == 405


WORDS = ["role", "content", "type", "function", "name", "user", "tool", "text", "tool_calls", "a"]
ANY_JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-2, 3)
    | st.sampled_from([*WORDS, "", 10**30, 0.5, "²"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from([*WORDS, "²"]), inner, max_size=3)
    ),
    max_leaves=6,
)


@pytest.mark.parametrize(("path", "body"), [(CHAT, ChatBody), (TEXT, CompletionBody)])
@settings(max_examples=400)
@given(st.data())
def test_no_value_of_any_field_is_a_500(server, path, body, data):
    names = st.sampled_from(sorted({*body.model_fields, *SETTINGS, "preset"} - {"max_tokens"}))
    fields = data.draw(st.dictionaries(names, ANY_JSON, min_size=1, max_size=2))
    usual = BRIEF if path == CHAT else {"prompt": "a", "max_tokens": 1}
    assert server.http.post(path, json=usual | fields).status_code in (200, 400, 404)


def test_a_large_body_is_refused_before_it_is_read_or_as_it_comes(server):
    with connect(server, f"Content-Length: {17 << 20}") as connection:
        assert connection.recv(99).startswith(b"HTTP/1.1 413")
    response = server.http.post(CHAT, content=(b" " * (1 << 20) for _ in range(17)))
    assert refusal(response) == (413, "request_too_large")


def test_a_full_queue_refuses_and_a_body_that_never_comes_loses_its_place(server, monkeypatch):
    monkeypatch.setattr(endpoints, "BODY_SECONDS", HANG_SECONDS)
    with ExitStack() as stack:
        for _ in range(endpoints.MOST_OPEN_REQUESTS):
            stack.enter_context(connect(server, "Content-Length: 9"))
        until(lambda: len(server.service.activity.open) == endpoints.MOST_OPEN_REQUESTS)
        response = server.http.post(CHAT, json=BRIEF)
        assert (refusal(response), response.headers["retry-after"]) == ((429, "queue_full"), "1")
        assert server.http.get("/health").status_code == 200
    until(lambda: not server.service.activity.open)
    monkeypatch.setattr(endpoints, "BODY_SECONDS", 0.01)
    with connect(server, "Content-Length: 9") as connection:
        assert connection.recv(99).startswith(b"HTTP/1.1 408")


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_frees_its_place(server, stream):
    until(lambda: not server.service.activity.open)
    body = json.dumps(LONG | {"stream": stream}).encode()
    with connect(server, f"Content-Length: {len(body)}", body):
        until(lambda: any(each.completion_tokens for each in server.service.activity.open))
        (exchange,) = server.service.activity.open
    until(lambda: not server.scheduler.busy and not server.service.activity.open)
    assert (exchange.outcome, exchange.open_choices) == ("left", 128)


def test_a_bug_ends_one_request_and_logs_none_of_its_text(server, monkeypatch, capsys, home):
    def broken(*arguments):
        raise KeyError("pri" + "vate")

    with monkeypatch.context() as patch:
        patch.setattr(server.service.model.runner, "run", broken)
        fresh = {"messages": [{"role": "user", "content": "private"}]}
        response = server.http.post(CHAT, json=fresh)
        assert refusal(response) == (500, "internal_error")
        assert "internal_error" in server.http.post(CHAT, json=fresh | {"stream": True}).text
    logs = [log.read_text() for log in home.glob("cache/logs/*.log")]
    assert any("KeyError" in log for log in logs)
    assert "private" not in "".join([*logs, response.text, capsys.readouterr().err])
    assert server.http.post(CHAT, json=BRIEF).status_code == 200
