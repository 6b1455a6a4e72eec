"""The socket, and the server's life from its start to a clean stop."""

import asyncio
import ipaddress
import socket

import uvicorn

from glasschat.tui.server.endpoints import Service, build_app
from glasschat.tui.server.guards import KEY_VARIABLE, Access, guarded
from glasschat.weights.common.errors import GlasschatError, UsageError

GOODBYE_SECONDS = 3  # for clients to take their last bytes
KEEP_ALIVE_SECONDS = 75  # longer than clients keep a connection, so none is closed as it is reused


def listen(host: str, port: int, key: str) -> socket.socket:
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise UsageError(f"{host!r:.80} is no address ({error}). Correct --host.") from None
    family, _, _, _, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
    if not key and not ipaddress.ip_address(address[0]).is_loopback:
        raise UsageError(
            f"Other machines could reach {host}, so it needs a key. Set {KEY_VARIABLE} to a long "
            "random text, or leave out --host."
        )
    try:
        listener = socket.create_server(address, family=family, backlog=2048)
    except OSError as error:
        raise GlasschatError(
            f"Cannot listen on {host}, port {port} (error {error.errno}: {error.strerror}). "
            "Give another --port or --host."
        ) from None
    # Connections inherit it. Without it, a token can wait 40 ms for the last one's receipt.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


class Server(uvicorn.Server):
    def __init__(self, service: Service, access: Access) -> None:
        config = uvicorn.Config(
            guarded(build_app(service), access, service.activity.refused),
            lifespan="off",
            ws="none",
            proxy_headers=False,
            server_header=False,
            # Its own log could quote a request.
            log_config=None,
            log_level="critical",
            access_log=False,
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=GOODBYE_SECONDS,
        )
        super().__init__(config)
        self._service = service

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        self._live_lines = asyncio.create_task(self._service.activity.keep_live())

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """All of it happens here, since uvicorn then lets the signal end the process."""
        service = self._service
        service.engine.stop()
        await asyncio.to_thread(service.engine.join)
        await super().shutdown(sockets)
        # Requests that were cut off have yet to hand in their recordings.
        for task in (tasks := [self._live_lines, *self.server_state.tasks]):
            task.cancel()
        await asyncio.wait(tasks)
        if service.recorder:
            service.recorder.close()
