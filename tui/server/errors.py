"""Errors, in the shape that OpenAI's API gives them."""

import json
from typing import Any

from starlette.responses import Response

from glasschat.engine.generation.context import PromptTooLongError
from glasschat.engine.sampling.settings import SettingError
from glasschat.engine.serving.thread import StoppingError
from glasschat.weights.common.errors import GlasschatError


def json_response(body: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    """Escaped to ASCII, since a refusal may quote what is no valid text."""
    return Response(json.dumps(body), status, headers, "application/json")


class ApiError(Exception):
    def __init__(self, status: int, code: str, message: str, param: str | None = None) -> None:
        """The message may quote the request, so it goes to the client alone."""
        super().__init__(message)
        self.status = status
        self.code = code
        self.param = param

    @property
    def body(self) -> dict[str, Any]:
        kind = "server_error" if self.status >= 500 else "invalid_request_error"
        error = {"message": str(self), "type": kind, "param": self.param, "code": self.code}
        return {"error": error}

    def response(self) -> Response:
        headers = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}
        return json_response(self.body, self.status, headers.get(self.status))


def invalid(param: str | None, message: str) -> ApiError:
    return ApiError(400, "invalid_request", message, param)


def api_error(error: Exception, *, accepted: bool) -> ApiError | None:
    """None for a bug. Until a request is `accepted`, the fault is taken to be its own."""
    match error:
        case ApiError():
            return error
        case StoppingError():
            return ApiError(503, "shutting_down", str(error))
        case MemoryError():
            return ApiError(503, "out_of_memory", "Memory ran out. Lower --cache-memory.")
        case PromptTooLongError():
            return ApiError(400, "context_length_exceeded", str(error))
        case SettingError():
            return invalid(error.setting, str(error))
        case GlasschatError():
            if accepted:
                return ApiError(500, "model_failed", str(error))
            return invalid(None, str(error))
    return None
