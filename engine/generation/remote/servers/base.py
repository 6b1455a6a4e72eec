"""What every kind of server is asked, and what it tells of itself."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from glasschat.engine.generation.remote.chunks import Chunk
from glasschat.engine.generation.remote.connection import Connection
from glasschat.engine.sampling.settings import Sampling
from glasschat.engine.steps import Message, ends_in_begun_reply
from glasschat.engine.text import thoughts
from glasschat.weights.common.errors import UsageError

MOST_CANDIDATES = 20  # the limit of OpenAI and ollama, and vLLM's by default


class CannotContinueError(UsageError):
    """The server would not go on from a begun reply with the same prompt as before."""

    def __init__(self, where: str) -> None:
        super().__init__(
            f"This server cannot go on from {where}. Have the whole reply written again, or load "
            "a model on this machine."
        )


class Query(NamedTuple):
    """A request for the next tokens of a reply."""

    messages: tuple[Message, ...]  # the last may be a begun reply, for the template to render
    sampling: Sampling
    tools: str = ""  # as JSON
    written: str = ""  # what the reply has added to the messages so far
    tail: tuple[tuple[int, bytes], ...] = ()  # the last tokens of that, while their ids are known

    @property
    def candidates(self) -> int:
        """One more than is shown, since vLLM gives a place to the chosen token."""
        return min(max(self.sampling.top, 1) + 1, MOST_CANDIDATES)

    @property
    def offered_tools(self) -> dict[str, Any]:
        return {"tools": json.loads(self.tools)} if self.tools else {}

    def as_chat(self) -> tuple[Message, ...]:
        """With what is written as the last message, and each thought in a field of its own."""
        messages = list(self.messages)
        if ends_in_begun_reply(messages):
            messages[-1] = messages[-1]._replace(content=messages[-1].content + self.written)
        elif self.written:
            messages.append(Message("assistant", self.written))
        return tuple(thoughts.with_thought_apart(message) for message in messages)


def greeting(think: bool | None = None) -> Query:
    """A small chat, to learn how a server renders one."""
    return Query((Message("user", "Hi"),), Sampling(think=think, seed=0))


class Server(ABC):
    window = 0  # 0 where it is not told
    counts_tokens = False  # whether `prompt_ids` and `count` can be asked
    ignored: tuple[str, ...] = ()  # settings that it would take without applying them
    notices: tuple[str, ...] = ()
    defaults = Sampling()
    end_token_is_blank = False  # as it spells it among the favourites
    reads_controls_in_messages = True  # whether it takes their spellings for the tokens
    answers_a_reply = True  # whether a last reply can be followed by another, not continued

    def __init__(self, connection: Connection, card: Mapping[str, Any]) -> None:
        self.connection = connection
        self.model: str = card["id"]

    @abstractmethod
    def stream(self, query: Query) -> Iterator[Chunk]:
        """It ends with a chunk that has a `finish`, unless the server breaks off."""

    def prompt_ids(self, query: Query) -> list[int]:
        """Of the messages alone."""
        raise NotImplementedError

    def count(self, text: str) -> int:
        raise NotImplementedError


def tool_call_text(name: str, arguments: str) -> str:
    """A call that a server has parsed out of a reply goes back in, in its most usual form."""
    call = f'{{"name": {json.dumps(name)}, "arguments": {arguments or "{}"}}}'
    return f"<tool_call>\n{call}\n</tool_call>"
