"""JSON to and from a server over HTTP. Every failure becomes one clear message."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import httpx2

from glasschat.weights.common.errors import GlasschatError, UsageError
from glasschat.weights.proxies import ProxyRouter

KEY_VARIABLE = "GLASSCHAT_API_KEY"
PATIENT = httpx2.Timeout(600, connect=5)  # a server may have a model to load first
BRIEF = httpx2.Timeout(15, connect=5)
MOST_EVENT_BYTES = 64 << 20
# As llama-server, vLLM, ollama and OpenAI word it.
OVERFLOW = re.compile(
    r"exceeds? the (available |model's maximum )?context|maximum (context|model) length"
    r"|context length is only",
    re.IGNORECASE,
)
BROKEN_OFF = (httpx2.ReadError, httpx2.RemoteProtocolError)
# A wrong key, or a busy server. Gateways turn down an unknown path with any other status.
NOT_ABOUT_THE_PATH = (401, 429, 503)
# What reading JSON of the wrong shape raises.
MISSHAPEN = (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError)


class ServerError(GlasschatError):
    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class WindowError(GlasschatError):
    """A request does not fit the server's context window. It holds the server's own words."""


def _message_in(error: Any) -> str:
    """Servers nest their message in different ways, and ollama passes on another's as text."""
    if isinstance(error, str) and error.startswith("{"):
        with suppress(ValueError):
            error = json.loads(error)
    if isinstance(error, dict):
        for key in ("message", "error", "detail"):
            if error.get(key):
                return _message_in(error[key])
    return " ".join(str(error).split())


def _lines(response: httpx2.Response) -> Iterator[bytes]:
    """`iter_lines` would also split at U+2028 and U+0085, which JSON text may hold."""
    pending = bytearray()
    for data in response.iter_bytes():
        *finished, rest = data.split(b"\n")
        for part in finished:
            yield bytes(pending + part)
            pending.clear()
        pending += rest
        if len(pending) > MOST_EVENT_BYTES:
            raise ValueError("a line with no end")
    yield bytes(pending)


def _parse_url(server: str) -> httpx2.URL:
    with suppress(httpx2.InvalidURL, ValueError):
        url = httpx2.URL(server.strip())
        reachable = url.scheme in ("http", "https") and url.host and (url.port or 0) < 65536
        if reachable and not url.userinfo:
            return url
    raise UsageError(
        f"--server takes a URL such as http://localhost:8080/v1. A key goes in {KEY_VARIABLE}."
    )


class Connection:
    def __init__(self, server: str) -> None:
        self._url = _parse_url(server)
        self.address = self._url.netloc.decode()
        self.api = self._url.path.rstrip("/") or "/v1"  # the path of OpenAI's endpoints
        self.root = self.api.removesuffix("/v1")  # the path of the server's own
        self._key = os.environ.get(KEY_VARIABLE, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise UsageError(f"{KEY_VARIABLE} holds a character that no key has. Set it again.")
        headers = {"Authorization": f"Bearer {self._key}"} if self._key else {}
        with self.explained():
            self._client = httpx2.Client(transport=ProxyRouter(), headers=headers)

    def ask(self, path: str, body: Any = None, *, timeout: httpx2.Timeout = PATIENT) -> Any:
        """A POST if there is a body, or else a GET."""
        with self._response(path, body, timeout) as response:
            return json.loads(response.read())

    def probe(self, path: str, body: Any = None) -> dict[str, Any]:
        """Empty if the server has no such endpoint, or a gateway before it keeps it closed."""
        try:
            with self._response(path, body, PATIENT) as response, suppress(ValueError):
                answer = json.loads(response.read())
                return answer if isinstance(answer, dict) else {}
        except ServerError as error:
            if error.status in NOT_ABOUT_THE_PATH:
                raise
        except (WindowError, *BROKEN_OFF):
            pass
        return {}

    def events(self, path: str, body: Any) -> Iterator[dict[str, Any]]:
        """The objects of a stream: server-sent events, or ollama's one object a line."""
        with self._response(path, body, PATIENT) as response:
            for line in _lines(response):
                data = line.removeprefix(b"data:").removeprefix(b"error:").strip()
                if not data.startswith(b"{"):
                    continue
                event = json.loads(data.decode(errors="replace"))
                failed = line.startswith(b"error:") or event.get("object") == "error"
                if failed or event.get("error"):
                    raise self._failure("stopped with an error", event)
                yield event

    def error(self, problem: str, status: int | None = None) -> ServerError:
        return ServerError(f"The server at {self.address} {problem}.", status)

    def broken_off(self) -> ServerError:
        return self.error("broke off its answer. Check that it is running, and try again")

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Goes around all that sends a request or reads an answer."""
        try:
            yield
        except GlasschatError:
            raise
        except BROKEN_OFF:
            raise self.broken_off() from None
        except httpx2.ReadTimeout:
            raise self.error("gave no answer in time. Check its log, and try again") from None
        except (httpx2.HTTPError, OSError) as error:
            raise self.error(
                f"cannot be reached ({error!s:.150}). Check that it is running, and try again"
            ) from None
        except MISSHAPEN:
            raise self.error(
                "gave an answer that is not of OpenAI's API. Check the address, which usually "
                "ends in /v1"
            ) from None

    @contextmanager
    def _response(self, path: str, body: Any, timeout: httpx2.Timeout) -> Iterator[httpx2.Response]:
        method = "GET" if body is None else "POST"
        path, _, query = path.partition("?")
        url = self._url.copy_with(path=path).copy_merge_params(query)
        with self._client.stream(method, url, json=body, timeout=timeout) as response:
            status = response.status_code
            if status == 401:
                raise self.error(f"refused the key. Set {KEY_VARIABLE} to its API key", status)
            if response.has_redirect_location:  # following it would hand the chat to another host
                target = response.headers["location"]
                raise self.error(f"redirects to {target:.200}. Give --server that address", 404)
            if not response.is_success:
                said = response.read().decode(errors="replace").strip()
                raise self._failure(f"answered {status}", said or response.reason_phrase, status)
            yield response

    def _failure(self, what: str, error: Any, status: int | None = None) -> GlasschatError:
        said = _message_in(error)
        if self._key:
            said = re.sub(rf"(?<!\w){re.escape(self._key)}(?!\w)", "…", said)
        said = said[:400].rstrip(".")
        if OVERFLOW.search(said):
            return WindowError(said)
        return self.error(f"{what}: {said}. Check the request and its log", status)
