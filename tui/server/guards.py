"""Who may use the server."""

import hmac
import ipaddress
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from glasschat.tui.server.errors import ApiError

KEY_VARIABLE = "GLASSCHAT_SERVE_KEY"


def host_name(authority: str) -> str:
    """Without its port, in lower case. Empty if it is none."""
    with suppress(ValueError):
        return (urlsplit(f"//{authority}").hostname or "").removesuffix(".")
    return ""


class Access(NamedTuple):
    key: str = ""
    hosts: Collection[str] = ()
    origins: Collection[str] = ()

    def check_place(self, scope: Scope) -> None:
        """A browser tells where a page is from, and by which name it has found us."""
        headers = Headers(scope=scope)
        if not self._is_our_name(host_name(headers.get("host", ""))):
            message = "This server does not answer to that host name. Name it with --allow-host."
            raise ApiError(403, "host_not_allowed", message)
        if "origin" in headers and headers["origin"] not in self.origins:
            message = "A web page may not use this server. Name its origin with --allow-origin."
            raise ApiError(403, "origin_not_allowed", message)

    def _is_our_name(self, name: str) -> bool:
        with suppress(ValueError):
            ipaddress.ip_address(name)
            return True  # only a name can be pointed at us from outside
        return name == "localhost" or name in self.hosts

    def check_key(self, scope: Scope) -> None:
        if not self.key or scope["path"] == "/health":
            return
        scheme, _, given = Headers(scope=scope).get("authorization", "").partition(" ")
        expected = self.key.encode(errors="surrogateescape")
        matches = hmac.compare_digest(given.strip().encode("latin-1"), expected)
        if scheme.lower() != "bearer" or not matches:
            message = f"The key is missing or wrong. Give the server's {KEY_VARIABLE} as API key."
            raise ApiError(401, "invalid_api_key", message)


def guarded(app: ASGIApp, access: Access, refused: Callable[[ApiError], None]) -> ASGIApp:
    def checked(inner: ASGIApp, check: Callable[[Scope], None]) -> ASGIApp:
        async def guard(scope: Scope, receive: Receive, send: Send) -> None:
            try:
                check(scope)
            except ApiError as error:
                refused(error)
                await error.response()(scope, receive, send)
            else:
                await inner(scope, receive, send)

        return guard

    # A browser's preflight request carries no key, so it is answered before one is asked for.
    shared = CORSMiddleware(
        checked(app, access.check_key),
        allow_origins=access.origins,
        allow_methods=("GET", "POST"),
        allow_headers=("*",),
        allow_private_network=True,
    )
    return checked(shared, access.check_place)
