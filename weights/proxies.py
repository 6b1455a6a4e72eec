"""Which proxy a request goes through, as the environment's variables say."""

import ipaddress
import socket
from contextlib import suppress
from urllib.request import getproxies

import httpx2
from socksio import SOCKSError

from glasschat.weights.common.errors import GlasschatError

LOCAL_NAMES = ("localhost", "localhost.localdomain", "ip6-localhost", "ip6-loopback")


class ProxyError(GlasschatError):
    """A proxy variable that cannot be used."""


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    with suppress(OSError, ValueError):
        return ipaddress.IPv4Address(socket.inet_aton(host))  # it also reads forms such as 127.1
    with suppress(ValueError):
        address = ipaddress.IPv6Address(host)
        return address.ipv4_mapped or address
    return None


def is_this_machine(host: str) -> bool:
    if address := _address(host):
        return address.is_loopback or address.is_unspecified
    name = host.lower().removesuffix(".")
    return name in LOCAL_NAMES or name.endswith(".localhost")


def _is_exempt(url: httpx2.URL, entry: str) -> bool:
    """An entry of no_proxy is *, a range of addresses, or a domain with or without a port."""
    if address := _address(url.host):
        with suppress(ValueError):
            return address in ipaddress.ip_network(entry.strip("[]"), strict=False)
    domain = entry.lower().lstrip("*.")
    names = (f".{url.host}", f".{url.netloc.decode()}")
    return entry == "*" or any(name.endswith(f".{domain}") for name in names)


def proxy_for(url: httpx2.URL) -> tuple[str, str] | None:
    """The name of the variable that applies, and its value."""
    variables = getproxies()
    exemptions = variables.get("no", "").replace(",", " ").split()
    if is_this_machine(url.host) or any(_is_exempt(url, entry) for entry in exemptions):
        return None
    for scheme in (url.scheme, "all"):
        if value := variables.get(scheme, "").strip():
            return f"{scheme}_proxy", value
    return None


class ProxyRouter(httpx2.BaseTransport):
    """Never sends a proxy a request for this machine, nor a key that it could read."""

    def __init__(self) -> None:
        self._direct = httpx2.HTTPTransport()
        self._proxied: dict[str, httpx2.HTTPTransport] = {}

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        host = request.url.host
        proxy = proxy_for(request.url)
        if proxy is None:
            return self._direct.handle_request(request)
        variable, value = proxy
        transport = self._transport(variable, value)
        if request.url.scheme == "http" and "authorization" in request.headers:
            raise ProxyError(
                f"The proxy in {variable} could read the key for {host}, so nothing was sent. "
                f"Use an https:// address, or add {host} to no_proxy."
            )
        try:
            return transport.handle_request(request)
        except (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError, SOCKSError) as error:
            raise ProxyError(
                f"Cannot reach {host} through the proxy in {variable} ({error!s:.150}). "
                f"Check the proxy, or add {host} to no_proxy."
            ) from error

    def _transport(self, variable: str, value: str) -> httpx2.HTTPTransport:
        if value not in self._proxied:
            address = value if "://" in value else f"http://{value}"
            try:
                # GNOME's network settings write socks:// for SOCKS 5.
                proxy = httpx2.Proxy(address.replace("socks://", "socks5://"))
                if not proxy.url.host or (proxy.url.port or 0) > 65535:
                    raise ValueError
            except ValueError, httpx2.InvalidURL:
                # The value is not repeated, since it may hold a password.
                raise ProxyError(
                    f"{variable} is not a proxy that can be used. Write it as http://HOST:PORT, "
                    "https://HOST:PORT or socks5://HOST:PORT, or unset it."
                ) from None
            self._proxied[value] = httpx2.HTTPTransport(proxy=proxy)
        return self._proxied[value]

    def close(self) -> None:
        for transport in (self._direct, *self._proxied.values()):
            transport.close()
