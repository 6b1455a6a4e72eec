"""What goes into a generation and what comes out. Plain data, cheap to import and to send."""

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from glasschat.weights.common.errors import UsageError

ROLES = ("system", "user", "assistant", "tool")
MAX_INPUT_BYTES = 4 << 20
# "window": the context is full, and nothing more can be dropped from it.
Reason = Literal["eos", "stop", "length", "window", "cancelled"]
FINISHED = ("eos", "stop")  # the reasons after which a reply cannot go on


class ToolCall(NamedTuple):
    name: str
    arguments: str  # as JSON
    id: str = ""


class Message(NamedTuple):
    role: str
    content: str
    # The ids that a reply was generated as. Tokenizing its text again might give others.
    ids: tuple[int, ...] = ()
    reasoning: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str = ""  # of the call that a tool's result answers
    name: str = ""  # of the speaker, or of the tool that answers
    tools: str = ""  # as JSON: the tools that the chat offers
    finished: bool = False  # a last reply that is not marked so is continued

    def as_dict(self) -> dict[str, Any]:
        """As OpenAI's API writes it."""
        calls = [
            {"type": "function", "function": {"name": call.name, "arguments": call.arguments}}
            | ({"id": call.id} if call.id else {})
            for call in self.tool_calls
        ]
        optional = {
            "reasoning_content": self.reasoning,
            "tool_calls": calls,
            "tool_call_id": self.tool_call_id,
            "name": self.name,
        }
        given = {key: value for key, value in optional.items() if value}
        return {"role": self.role, "content": self.content, **given}


type Prompt = str | Sequence[Message]  # a string is continued as it is, with no chat template


def ends_in_begun_reply(prompt: Prompt) -> bool:
    """Whether the model is to go on with the last message, instead of answering it."""
    if isinstance(prompt, str) or not prompt:
        return False
    last = prompt[-1]
    return last.role == "assistant" and not last.finished and not last.tool_calls


def with_last_text(prompt: Prompt, text: str) -> Prompt:
    """The text takes the place of a chat's last message, or of the whole of a raw text."""
    if isinstance(prompt, str):
        return text
    return [*prompt[:-1], prompt[-1]._replace(content=text, ids=())]


def offered_tools(messages: Sequence[Message]) -> str:
    """As JSON, or empty. The newest offer holds."""
    return next((message.tools for message in reversed(messages) if message.tools), "")


def place_for_tools(messages: Sequence[Message]) -> int:
    """The first turn, so that every later branch of a stored chat has them."""
    return next((n for n, message in enumerate(messages) if message.role != "system"), 0)


def with_tools(messages: Sequence[Message], tools: str) -> list[Message]:
    """In place of any others."""
    first = place_for_tools(messages)
    return [m._replace(tools=tools if n == first else "") for n, m in enumerate(messages)]


def piece_text(piece: bytes) -> str:
    """Part of a character shows as its bytes."""
    return piece.decode(errors="backslashreplace")


class Candidate(NamedTuple):
    id: int
    piece: bytes
    logprob: float  # the model's, before any sampler stage
    rank: int  # among the model's choices, from 1
    probability: float | None = None  # the sampler's; None where no sampler of ours ran
    cut_by: str | None = None
    trail: tuple[float, ...] = ()  # its probability after each stage, if detail was asked for

    @classmethod
    def without_odds(cls, token: int, piece: bytes) -> Candidate:
        """For a token whose probability was never computed."""
        return cls(token, piece, math.nan, 0)

    @property
    def text(self) -> str:
        return piece_text(self.piece)


class StageReport(NamedTuple):
    name: str
    label: str  # with its setting, as in "top-p 0.9"
    kept: int
    rescued: bool = False  # it would have left nothing, so the best candidate was kept


class Draw(NamedTuple):
    """A number from 0 to 1, and the stretch of the cumulative bar that it fell in."""

    value: float
    start: float
    stop: float


class Step(NamedTuple):
    chosen: Candidate
    top: tuple[Candidate, ...]  # the model's favourites
    promoted: tuple[Candidate, ...] = ()  # the sampler's favourites that are not among them
    rest: float = 0.0  # the model's probability outside `top`
    entropy: float | None = None  # of the model's distribution, in bits
    stages: tuple[StageReport, ...] = ()
    draw: Draw | None = None
    text: str = ""  # what this token adds to the reply
    forced: bool = False
    ends: bool = False  # an end-of-sequence token
    dropped: int = 0  # how many of the oldest messages, or tokens of a raw text, it did not see
    context_tokens: int = 0  # how many tokens it did see

    @property
    def id(self) -> int:
        return self.chosen.id

    @property
    def logprob(self) -> float:
        return self.chosen.logprob

    @property
    def rank(self) -> int:
        return self.chosen.rank

    def token(self) -> Token:
        return Token(self.chosen.id, self.chosen.piece, self.text, self.dropped)


class Token(NamedTuple):
    """The little of a `Step` that it takes to carry on after it."""

    id: int
    piece: bytes
    text: str = ""
    dropped: int = 0


def perplexity(total_logprob: float, tokens: int) -> float:
    return math.exp(min(-total_logprob / tokens, 700))  # a larger power would overflow


def check_prompt(prompt: Prompt) -> None:
    if isinstance(prompt, str):
        empty = not prompt
        check_text(prompt)
    else:
        # A tool may return nothing, and a reply may have nothing yet but a thought or a call.
        said = (m for m in prompt if m.role != "assistant" or m.content or m.tool_calls)
        newest = prompt[-1] if any(said) else Message("user", "")
        empty = newest.role in ("user", "system") and not newest.content.strip()
        for message in prompt:
            _check_message(message)
    if empty:
        raise UsageError("The prompt is empty. Give some text.")


def _check_message(message: Message) -> None:
    if message.role not in ROLES:
        raise UsageError(f"{message.role!r:.40} is not a role. Use one of {', '.join(ROLES)}.")
    arguments = (call.arguments for call in message.tool_calls)
    for text in (message.content, message.reasoning, message.tools, *arguments):
        check_text(text)


def check_unicode(text: str) -> int:
    """Returns its size in bytes."""
    try:
        return len(text.encode())
    except UnicodeEncodeError:
        raise UsageError("The text is not valid UTF-8. Convert it, and try again.") from None


def check_text(text: str) -> None:
    if check_unicode(text) > MAX_INPUT_BYTES:
        raise UsageError(f"The text is longer than {MAX_INPUT_BYTES >> 20} MB. Use a part of it.")
