"""The routes, and the way of one request from its body to its last chunk."""

import asyncio
import json
import time
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from glasschat.engine.api import Model
from glasschat.engine.service.failures import log_failure
from glasschat.engine.service.main import exception_label, stack_report
from glasschat.engine.serving.jobs import Accepted, Event, Job, Started, Written
from glasschat.engine.serving.thread import EngineThread
from glasschat.tui.server import recorder
from glasschat.tui.server.activity import Activity
from glasschat.tui.server.bodies.chat import ChatBody
from glasschat.tui.server.bodies.common import Body
from glasschat.tui.server.bodies.completion import CompletionBody
from glasschat.tui.server.errors import ApiError, api_error, json_response
from glasschat.tui.server.exchange import Exchange
from glasschat.tui.server.responses import ChatWriter, CompletionWriter, Writer

MOST_BODY_BYTES = 16 << 20
BODY_SECONDS = 60
MOST_OPEN_REQUESTS = 256


@dataclass
class Service:
    """What every request shares."""

    model: Model
    name: str
    defaults: Mapping[str, Any]  # changes to the model's own sampling
    engine: EngineThread
    activity: Activity
    recorder: recorder.Recorder | None = None
    created: int = field(default_factory=lambda: int(time.time()))

    def card(self) -> dict[str, Any]:
        return {
            "id": self.name,
            "object": "model",
            "created": self.created,
            "owned_by": "glasschat",
            "max_model_len": self.model.info.context,
        }

    def check_name(self, name: str | None) -> None:
        """It is only ever compared: a request opens no model."""
        if name and _without_owner(name) != _without_owner(self.name):
            message = (
                f"This server runs {self.name}, not {name!r:.100}. Ask for that, or see --name."
            )
            raise ApiError(404, "model_not_found", message, "model")


def _without_owner(name: str) -> str:
    return name.rpartition("/")[2].casefold()


def build_app(service: Service) -> Starlette:
    async def health(request: Request) -> Response:
        return json_response({"status": "ok"})

    async def models(request: Request) -> Response:
        return json_response({"object": "list", "data": [service.card()]})

    async def model(request: Request) -> Response:
        service.check_name(request.path_params["name"])
        return json_response(service.card())

    async def refuse(request: Request, error: Exception) -> Response:
        if isinstance(error, HTTPException):
            message = f"{error.detail}. POST to /v1/chat/completions or /v1/completions."
            error = ApiError(error.status_code, "unknown_url", message)
        assert isinstance(error, ApiError)
        service.activity.refused(error)
        return error.response()

    routes = [
        Route("/health", health),
        Route("/v1/models", models),
        Route("/v1/models/{name:path}", model),
        Route("/v1/chat/completions", Completing(service, ChatBody), methods=["POST"]),
        Route("/v1/completions", Completing(service, CompletionBody), methods=["POST"]),
    ]
    return Starlette(routes=routes, exception_handlers={HTTPException: refuse, ApiError: refuse})


@dataclass
class Completing:
    """An ASGI endpoint, so that a request's place is held until its last byte and no longer."""

    service: Service
    body_type: type[Body]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        activity = self.service.activity
        if len(activity.open) >= MOST_OPEN_REQUESTS:
            message = f"{MOST_OPEN_REQUESTS} requests are open already. Try again shortly."
            raise ApiError(429, "queue_full", message)
        exchange = Exchange("chat" if self.body_type is ChatBody else "text")
        with activity.showing(exchange):
            await Answering(self.service, exchange, Request(scope, receive), send).run(
                self.body_type
            )


class Answering:
    def __init__(self, service: Service, exchange: Exchange, request: Request, send: Send) -> None:
        self._service = service
        self._exchange = exchange
        self._request = request
        self._send = send
        self._events: asyncio.Queue[Event] = asyncio.Queue()

    async def run(self, body_type: type[Body]) -> None:
        try:
            body = body_type.parse(await self._read_body())
            job = self._submit(body)
            await self._until_client_leaves(body, job)
        except ClientDisconnect:
            pass
        except Exception as error:
            await self._respond(self._explained(error).response())

    async def _read_body(self) -> bytes:
        message = f"The body is larger than {MOST_BODY_BYTES >> 20} MB. Send less."
        too_large = ApiError(413, "request_too_large", message)
        if int(self._request.headers.get("content-length", 0)) > MOST_BODY_BYTES:
            raise too_large
        data = bytearray()
        try:
            async with asyncio.timeout(BODY_SECONDS):
                async for chunk in self._request.stream():
                    data += chunk
                    if len(data) > MOST_BODY_BYTES:
                        raise too_large
        except TimeoutError:
            message = f"The body did not come within {BODY_SECONDS} seconds. Send it again."
            raise ApiError(408, "request_timeout", message) from None
        return bytes(data)

    def _submit(self, body: Body) -> Job:
        service = self._service
        service.check_name(body.model)
        order, self._exchange.settings = body.order(service.model, service.defaults)
        if service.recorder:
            sampling = replace(order.sampling, top=recorder.CANDIDATES)
            order = order._replace(sampling=sampling, recorded=True)
        self._exchange.order = order
        loop = asyncio.get_running_loop()
        job = Job(order, lambda event: loop.call_soon_threadsafe(self._events.put_nowait, event))
        service.engine.submit(job)
        return job

    async def _until_client_leaves(self, body: Body, job: Job) -> None:
        answer = asyncio.create_task(self._answer(body))
        # After the body, all that can be received is the news that the client has gone.
        leaving = asyncio.ensure_future(self._request.receive())
        try:
            await asyncio.wait((answer, leaving), return_when=asyncio.FIRST_COMPLETED)
            if answer.done():
                answer.result()
        finally:
            job.cancelled = True
            answer.cancel()
            leaving.cancel()
            if self._service.recorder:
                self._service.recorder.add(self._exchange, self._service.model.info)

    async def _answer(self, body: Body) -> None:
        await self._next_event()  # a refusal comes before any of a stream, with its own status
        writer: Writer
        if isinstance(body, CompletionBody):
            writer = CompletionWriter(self._exchange, body, self._service.name)
        else:
            writer = ChatWriter(self._exchange, body, self._service.name)
        if body.stream:
            headers = {"Cache-Control": "no-cache"}
            stream = StreamingResponse(self._stream(writer), 200, headers, "text/event-stream")
            await stream.stream_response(self._send)
            return
        while self._exchange.open_choices:
            await self._next_event()
        await self._respond(json_response(writer.whole()))

    async def _next_event(self) -> Accepted | Started | Written:
        event = await self._events.get()
        if isinstance(event, Exception):
            raise event
        self._exchange.add(event)
        return event

    async def _stream(self, writer: Writer) -> AsyncIterator[str]:
        try:
            while self._exchange.open_choices:
                event = await self._next_event()
                assert not isinstance(event, Accepted)
                yield _server_sent(writer.chunk(event))
        except Exception as error:
            yield _server_sent(self._explained(error).body)
            return
        yield "".join(map(_server_sent, writer.last_chunks())) + "data: [DONE]\n\n"

    async def _respond(self, response: Response) -> None:
        await response(self._request.scope, self._request.receive, self._send)

    def _explained(self, error: Exception) -> ApiError:
        known = api_error(error, accepted=bool(self._exchange.prompts))
        if known is None:
            what = f"A request failed with {exception_label(error)}."
            self._service.activity.say(f"{what} {log_failure(what, 'serve', stack_report(error))}")
            known = ApiError(500, "internal_error", f"{what} That is a bug in glasschat.")
        self._exchange.outcome = f"{known.status} {known.code}"
        return known


def _server_sent(fields: Mapping[str, Any]) -> str:
    return f"data: {json.dumps(fields)}\n\n"
