"""`glasschat serve`."""

from typing import Any

from glasschat.engine.generation.remote.servers.openai import OpenAiServer
from glasschat.engine.sampling.settings import Sampling


class GlasschatServer(OpenAiServer):
    defaults = Sampling()
    notices = ()
    continues_replies = True
    reads_controls_in_messages = False

    def extra_settings(self, sampling: Sampling) -> dict[str, Any]:
        """Always, or the server's own defaults would hold in place of those shown."""
        return {name: getattr(sampling, name) for name in ("top_k", "min_p", "repeat_penalty")}
