"""The HTTP client for the Hugging Face hub."""

import httpx2
from huggingface_hub import is_offline_mode
from huggingface_hub.errors import OfflineModeIsEnabled

from glasschat.weights.proxies import ProxyRouter


def _refuse_when_offline(request: httpx2.Request) -> None:
    """The library leaves this to its client, and then falls back on its cache."""
    if is_offline_mode():
        raise OfflineModeIsEnabled(f"Cannot reach {request.url}, since HF_HUB_OFFLINE is set.")


def hub_client() -> httpx2.Client:
    """As the library's own, but with our rules for proxies."""
    return httpx2.Client(
        transport=ProxyRouter(),
        event_hooks={"request": [_refuse_when_offline]},
        follow_redirects=True,
        timeout=None,
    )
