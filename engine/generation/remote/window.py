"""Fitting a chat into a server's window, by the rules that hold for a model on this machine."""

import re
from collections.abc import Sequence
from functools import lru_cache

from glasschat.engine.generation.context import (
    REFILL,
    ChatContext,
    PromptTooLongError,
    split_system,
)
from glasschat.engine.generation.remote.connection import WindowError
from glasschat.engine.generation.remote.servers.base import Query, Server
from glasschat.engine.steps import Message

BYTES_PER_TOKEN = 4  # an estimate, for a server that does not count
TOKENS_PER_MESSAGE = 4
STATED_WINDOW = re.compile(r"(?:context (?:length|size)|model length)(?: is| only| of)* \(?(\d+)")
STATED_PROMPT = re.compile(
    r"(\d+) in the messages|(?:has|contains|passed) (\d+) input tokens|resulted in (\d+) tokens"
    r"|request \((\d+) tokens\)"
)


def _estimate(text: str) -> int:
    return -(-len(text.encode()) // BYTES_PER_TOKEN)


class ServerWindow:
    """What is left out is `dropped`, a number of messages after the system prompt."""

    def __init__(self, server: Server, whole: Query, size: int) -> None:
        self._server = server
        self._whole = whole
        self.size = size  # 0 until the server tells
        self._scale = 1.0  # the server's count over the estimate, once a refusal has stated it
        self._context = ChatContext(whole.messages, self._encode)
        self._count = lru_cache(maxsize=2)(server.count if server.counts_tokens else _estimate)

    def _encode(self, messages: Sequence[Message]) -> list[int]:
        if self._server.counts_tokens:
            return self._server.prompt_ids(self._whole._replace(messages=tuple(messages)))
        length = _estimate(self._whole.tools) + TOKENS_PER_MESSAGE * len(messages)
        for message in messages:
            arguments = "".join(call.arguments for call in message.tool_calls)
            length += _estimate(message.content + arguments)
        return [0] * length

    def messages(self, dropped: int) -> tuple[Message, ...]:
        system, turns = split_system(self._whole.messages)
        return (*system, *turns[dropped:])

    def prompt_ids(self, dropped: int) -> list[int]:
        return self._context.ids((), dropped) if self._server.counts_tokens else []

    def dropped_tokens(self, dropped: int) -> int:
        return round(self._context.dropped_tokens(dropped) * self._scale) if dropped else 0

    def length(self, written: str, dropped: int) -> int:
        return round(len(self._context.ids(self._reply(written), dropped)) * self._scale)

    def _reply(self, written: str) -> list[int]:
        return [0] * self._count(written) if written else []

    def _shrink(self, written: str, dropped: int, target: float) -> int:
        return self._context.shrink(self._reply(written), dropped, int(target / self._scale))

    def _reserve(self) -> int:
        """The room that a reply is sure to begin with."""
        limit = self._whole.sampling.max_tokens
        return max(1, min(limit, self.size // 4)) if self.size else limit

    def fit(self, written: str, dropped: int, wanted: int, *, opening: bool) -> tuple[int, int]:
        """How much to drop, and how many of the `wanted` tokens there is room to ask for."""
        if dropped:  # carried over from another reply, it may not fall between two turns here
            dropped = self._shrink("", dropped, 1 << 40)
        if not self.size:
            return dropped, wanted
        space = self.size - self._reserve() if opening else self.size - 1
        if self.length(written, dropped) > space:
            dropped = self._shrink(written, dropped, space * REFILL)
        length = self.length(written, dropped)
        if not self._server.counts_tokens:  # an estimate is no ground to refuse
            return dropped, min(wanted, max(self.size - length, self._reserve()))
        if length >= self.size:
            raise self._too_long(f"it takes {length:,} tokens, and the window holds {self.size:,}")
        return dropped, min(wanted, self.size - length)

    def refit(self, error: WindowError, written: str, dropped: int, asked: int) -> tuple[int, int]:
        """As `fit`, after a refusal. It always asks for less, or gives up."""
        if stated := STATED_WINDOW.search(str(error)):
            self.size = min(int(stated[1]), self.size or int(stated[1]))
        counted = STATED_PROMPT.search(str(error))
        if counted and not self._server.counts_tokens:
            self._scale *= int(counted[counted.lastindex or 0]) / self.length(written, dropped)
        length = self.length(written, dropped)
        room = self.size - length if counted else self._reserve()
        if self.size and self._reserve() <= room < asked:  # the limit alone may be at fault
            return dropped, room
        space = min(length, self.size - self._reserve()) if self.size else length
        fewer = self._shrink(written, dropped, space * REFILL)
        if fewer > dropped:
            return fewer, asked
        shorter = room if counted and self.size and room < asked else asked // 4
        if shorter < 1:
            raise self._too_long(f"it says: {error}") from None
        return dropped, shorter

    def _too_long(self, detail: str) -> PromptTooLongError:
        return PromptTooLongError(
            "This turn does not fit the server's context window, even with every older one "
            f"dropped ({detail}). Shorten it, or give the server a larger window."
        )
