"""Fitting a prompt and its growing reply into the model's window.

What is left out is one number, `dropped`: messages for a chat, tokens for a raw text. Much is
dropped at once, so that the turns that follow find their prefix in the cache again.
"""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import takewhile
from typing import Protocol

from glasschat.engine.steps import Message
from glasschat.weights.common.errors import UsageError

REFILL = 2 / 3  # how full a truncation leaves the space


class PromptTooLongError(UsageError):
    """The newest message does not fit, whatever else is dropped."""


class WindowExceededError(PromptTooLongError):
    """In the words that the clients of OpenAI's API look for."""

    def __init__(self, tokens: int, window: int, *, or_more: bool = False) -> None:
        super().__init__(
            f"This model's maximum context length is {window} tokens, reply included. However, "
            f"your messages resulted in {tokens} tokens{' or more' if or_more else ''}. "
            "Shorten them, or raise --context."
        )


class Context(Protocol):
    """A prompt from whose start some can be dropped."""

    def ids(self, reply: Sequence[int], dropped: int) -> list[int]: ...

    def dropped_tokens(self, dropped: int) -> int: ...

    def shrink(self, reply: Sequence[int], dropped: int, target: int) -> int:
        """How much to drop, no less than now, to come as near to `target` tokens as may be."""


class RawContext:
    """It drops the oldest tokens, but never the `opening`, such as BOS."""

    def __init__(self, opening: list[int], text: list[int]) -> None:
        self._opening = opening
        self._text = text

    def ids(self, reply: Sequence[int], dropped: int) -> list[int]:
        return [*self._opening, *self._text[dropped:], *reply[max(0, dropped - len(self._text)) :]]

    def dropped_tokens(self, dropped: int) -> int:
        return dropped

    def shrink(self, reply: Sequence[int], dropped: int, target: int) -> int:
        return max(dropped, len(self._text) + len(reply) - max(1, target - len(self._opening)))


def split_system(messages: Sequence[Message]) -> tuple[list[Message], list[Message]]:
    """The system messages that open a chat, which are never dropped, and the rest."""
    system = list(takewhile(lambda message: message.role == "system", messages))
    return system, list(messages[len(system) :])


class ChatContext:
    """It drops whole exchanges, so that what is kept begins with a message of the user's."""

    def __init__(
        self, messages: Sequence[Message], encode: Callable[[Sequence[Message]], list[int]]
    ) -> None:
        system, turns = split_system(messages)
        self._cuts = [0, *(n for n, message in enumerate(turns) if message.role == "user" and n)]
        self._prompt = lru_cache(maxsize=4)(lambda dropped: encode(system + turns[dropped:]))

    def ids(self, reply: Sequence[int], dropped: int) -> list[int]:
        return [*self._prompt(min(dropped, self._cuts[-1])), *reply]

    def dropped_tokens(self, dropped: int) -> int:
        return len(self.ids((), 0)) - len(self.ids((), dropped))

    def shrink(self, reply: Sequence[int], dropped: int, target: int) -> int:
        cuts = [cut for cut in self._cuts if cut >= dropped] or self._cuts[-1:]

        def fits(cut: int) -> bool:
            return len(self._prompt(cut)) + len(reply) <= target

        # Look back from the newest turn in growing strides: the work follows what is kept.
        back = 1
        while back <= len(cuts) and fits(cuts[-back]):
            back *= 2
        low = max(0, len(cuts) - back)
        high = len(cuts) - max(1, back // 2)
        return cuts[bisect_left(cuts, True, low, high, key=fits)]


class Window:
    """Decides how much of a context to drop, so that it fits in `size` tokens."""

    def __init__(self, context: Context, size: int) -> None:
        self._context = context
        self.size = size
        self.ids = context.ids
        self.dropped_tokens = context.dropped_tokens

    def open(self, dropped: int, max_tokens: int) -> int:
        """How much to drop before the reply begins, so that it has room."""
        space = self.size - min(max_tokens, self.size // 4)
        if len(self.ids((), dropped)) > space:
            dropped = self._context.shrink((), dropped, int(space * REFILL))
        if (needed := len(self.ids((), dropped))) >= self.size:
            raise PromptTooLongError(
                f"This message takes {needed:,} tokens with the system prompt, and the context "
                f"window holds {self.size:,}, reply included. Shorten it, or raise --context."
            )
        return dropped

    def make_room(self, reply: Sequence[int], dropped: int) -> tuple[list[int], int] | None:
        """The ids to read for the next token and what they leave out, or None if all is full."""
        if len(ids := self.ids(reply, dropped)) >= self.size:
            dropped = self._context.shrink(reply, dropped, int(self.size * REFILL))
            ids = self.ids(reply, dropped)
        return (ids, dropped) if len(ids) < self.size else None


class FixedWindow(Window):
    """Drops nothing. A prompt that does not fit is refused, and a reply ends where it is full."""

    def open(self, dropped: int, max_tokens: int) -> int:
        if (needed := len(self.ids((), 0))) >= self.size:
            raise WindowExceededError(needed, self.size)
        return 0

    def make_room(self, reply: Sequence[int], dropped: int) -> tuple[list[int], int] | None:
        ids = self.ids(reply, 0)
        return (ids, 0) if len(ids) < self.size else None
