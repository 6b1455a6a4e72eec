"""The generation loop. Stepping is simply not asking for the next token yet."""

from collections.abc import Iterator, Sequence
from typing import Protocol

from glasschat.engine.sampling.settings import Sampling
from glasschat.engine.steps import Reason, Step, Token
from glasschat.engine.text.stream import TextStream
from glasschat.weights.errors import UsageError


class Source(Protocol):
    """Where predictions come from: our own decoder, or a server."""

    drop_first_space: bool

    @property
    def prompt_ids(self) -> list[int]: ...

    def dropped_tokens(self, dropped: int | None = None) -> int:
        """How many tokens a step's `dropped` stands for; by default, at the reply's start."""

    def has_room(self, reply: Sequence[Token]) -> bool: ...

    def predict(
        self, reply: Sequence[Token], forced: int | None, *, detail: bool, ahead: int
    ) -> Step:
        """The step after `reply`. Up to `ahead` more are likely to be asked for."""


class Generation:
    """One reply. Iterate over it, or drive it with `peek`, `advance` and `undo`."""

    def __init__(self, source: Source, sampling: Sampling, prefix: Sequence[Token] = ()) -> None:
        self.source, self.sampling = source, sampling
        self.tokens = list(prefix)
        self.reason: Reason | None = None
        self._limit = len(prefix) + sampling.max_tokens
        self._resume()

    @property
    def text(self) -> str:
        return "".join(token.text for token in self.tokens)

    @property
    def prompt_ids(self) -> list[int]:
        return self.source.prompt_ids

    def _resume(self) -> None:
        self._stream = TextStream(self.sampling.stop, drop_first_space=self.source.drop_first_space)
        self._stream.resume(b"".join(token.piece for token in self.tokens), len(self.text))
        self.reason = None if self.source.has_room(self.tokens) else "window"

    def peek(self) -> Step:
        """What the sampler would choose next, stage by stage, without choosing it."""
        self._check_open()
        return self.source.predict(self.tokens, None, detail=True, ahead=0)

    def advance(self, token: int | None = None) -> Step:
        """Add the sampler's choice to the reply, or `token`, which counts against no limit."""
        self._limit += token is not None
        return self._advance(token, ahead=0)

    def undo(self, count: int = 1) -> None:
        del self.tokens[max(0, len(self.tokens) - count) :]
        self._resume()

    def __iter__(self) -> Iterator[Step]:
        while self.reason is None:
            yield self._advance(None, ahead=self._limit - len(self.tokens) - 1)

    def _check_open(self) -> None:
        if self.reason is not None:
            raise UsageError(
                f"The reply has ended ({self.reason}). Undo a token, or start another."
            )

    def _advance(self, token: int | None, ahead: int) -> Step:
        self._check_open()
        step, stream = (
            self.source.predict(self.tokens, token, detail=False, ahead=ahead),
            self._stream,
        )
        text = "" if step.ends else stream.push(step.chosen.piece)
        self.tokens.append(step._replace(text=text).token())
        reply, reason = self.tokens, self.reason
        if step.ends or stream.stopped:
            reason = "eos" if step.ends else "stop"
        elif len(reply) >= self._limit:
            reason = "length"
        elif not self.source.has_room(reply):
            reason = "window"
        # An end token has no text, so what is held back must come out on the token before it.
        held = stream.holding and not stream.stopped
        if held and (
            reason or self.source.predict(reply, None, detail=False, ahead=ahead - 1).ends
        ):
            text += stream.flush()
            reply[-1] = reply[-1]._replace(text=text)
        self.reason = reason
        return step._replace(text=text)
