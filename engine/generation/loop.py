"""The generation loop. Stepping is simply not asking for the next token yet."""

import operator
from collections.abc import Iterator, Sequence
from typing import Protocol

from glasschat.engine.chat.marked_reply import MarkedReply
from glasschat.engine.chat.reply_parts import Parts, ReplySplitter
from glasschat.engine.sampling.settings import Sampling
from glasschat.engine.steps import FINISHED, Reason, Step, Token
from glasschat.engine.text.marker_stream import Section
from glasschat.engine.text.stream import TextStream
from glasschat.engine.text.thoughts import opens_thought
from glasschat.engine.tools.use import ToolUse
from glasschat.weights.common.errors import UsageError

FORCED_AT_ONCE = 20  # fewer than the cache keeps logits for


class Source(Protocol):
    """Where predictions come from: our own decoder, or a server."""

    drop_first_space: bool

    @property
    def prompt_ids(self) -> list[int]: ...

    def dropped_tokens(self, dropped: int | None = None) -> int:
        """How many tokens a step's `dropped` stands for; by default, at the reply's start."""

    def has_room(self, reply: Sequence[Token]) -> bool: ...

    def spell(self, text: str, *, opens_reply: bool = False) -> list[int]:
        """The tokens that would add `text` to a reply."""

    def meets_constraint(self, text: str) -> bool:
        """Whether the regex or schema, if there is one, takes `text` as a whole reply."""

    def expect(self, reply: Sequence[Token], forced: Sequence[int]) -> None:
        """These tokens will follow `reply`, so they may be read in one pass."""

    def predict(
        self, reply: Sequence[Token], forced: int | None, *, detail: bool, ahead: int
    ) -> Step:
        """The step after `reply`. Up to `ahead` more are likely to be asked for."""


class Generation:
    """One reply. Iterate over it, or drive it with `peek`, `advance` and `undo`."""

    def __init__(
        self,
        source: Source,
        sampling: Sampling,
        prefix: Sequence[Token] = (),
        marked: MarkedReply | None = None,
        first_section: Section = Section.START,
        tools: ToolUse | None = None,
    ) -> None:
        self.tools = tools
        self._first_section = first_section
        self.source = source
        self.sampling = sampling
        self._marked = marked
        self.tokens = list(prefix)
        self.reason: Reason | None = None
        self._limit = len(prefix) + sampling.max_tokens
        self._resume()

    @property
    def text(self) -> str:
        return "".join(token.text for token in self.tokens)

    def splitter(self) -> ReplySplitter:
        """For taking the text apart as it comes."""
        return ReplySplitter(self._first_section, self.tools)

    @property
    def parts(self) -> Parts:
        """The text so far, taken apart into reasoning, answer and tool calls."""
        return self.splitter().push(self.text, final=True)

    @property
    def prompt_ids(self) -> list[int]:
        return self.source.prompt_ids

    @property
    def meets_constraint(self) -> bool:
        """False where a limit or a stop string has cut a reply short of its regex or schema."""
        if not self.sampling.constrained:
            return True
        return self.reason == "eos" or self.source.meets_constraint(self.text)

    def _resume(self) -> None:
        text = self.text
        self._stream = TextStream(
            self.sampling.stop,
            drop_first_space=self.source.drop_first_space,
            markers=self._marked.stream(text) if self._marked else None,
        )
        self._stream.resume([token.piece for token in self.tokens], len(text))
        self.reason = None if self.source.has_room(self.tokens) else "window"

    def spell(self, text: str, *, opens_reply: bool = False) -> list[int]:
        """The tokens that would add `text`. A thought's tags become the model's own markers."""
        if self._marked is None or self._stream.markers is None:
            return self.source.spell(text, opens_reply=opens_reply)
        if opens_reply:
            return self._marked.spell_opening(text, self.source.spell)
        return self._marked.spell(text, self._stream.markers.section, self.source.spell)

    def peek(self) -> Step:
        """What the sampler would choose next, stage by stage, without choosing it."""
        self._check_open()
        return self.source.predict(self.tokens, None, detail=True, ahead=0)

    def advance(self, token: int | str | None = None) -> Step:
        """Add the sampler's choice to the reply, or else a token's id or some text.

        What is given counts against no limit. For text of several tokens, returns the last step.
        """
        if token is None:
            return self._advance(None, ahead=0)
        if isinstance(token, str):
            ids = self.spell(token, opens_reply=not self.tokens and opens_thought(token))
        else:
            ids = [operator.index(token)]
        if not ids:
            raise UsageError(f"{token!r:.40} has no token. Give some text, or a token's id.")
        self._check_open()
        length = len(self.tokens)
        limit = self._limit
        try:
            return list(self.force(ids))[-1]
        except UsageError:  # all of the text goes in, or none
            self._limit = limit
            self.undo(len(self.tokens) - length)
            raise

    def force(self, ids: Sequence[int]) -> Iterator[Step]:
        """Add these tokens to the reply, with the odds that each had."""
        for done, token in enumerate(ids):
            if self.reason is not None:
                raise UsageError("The reply ended before all of that text was written. Shorten it.")
            self._limit += 1
            self.source.expect(self.tokens, ids[done : done + FORCED_AT_ONCE])
            yield self._advance(token, ahead=0)

    def undo(self, count: int = 1) -> None:
        del self.tokens[max(0, len(self.tokens) - count) :]
        self._resume()

    def __iter__(self) -> Iterator[Step]:
        while self.reason is None:
            yield self._advance(None, ahead=self._tokens_after_next())

    def advance_in_one_pass(self, *, guessing: bool) -> Step:
        """It never looks at the token after. So held-back text may come with the end token."""
        ahead = self._tokens_after_next() if guessing else 0
        return self._advance(None, ahead, looks_for_end=False)

    def _tokens_after_next(self) -> int:
        return self._limit - len(self.tokens) - 1

    def _check_open(self) -> None:
        if self.reason is not None:
            raise UsageError(
                f"The reply has ended ({self.reason}). Undo a token, or start another."
            )

    def _advance(self, token: int | None, ahead: int, *, looks_for_end: bool = True) -> Step:
        self._check_open()
        reply = self.tokens
        stream = self._stream
        step = self.source.predict(reply, token, detail=False, ahead=ahead)
        text = "" if step.ends else stream.push(step.chosen.piece)
        reply.append(step._replace(text=text).token())
        reason = self._reason_after(step)
        if stream.holding and not stream.stopped:
            # An end token has no text, so what is held back must come out on the token before it.
            # After a forced token there is no telling: the next may be forced too.
            final = reason in FINISHED
            if reason is None and token is None and looks_for_end:
                final = self.source.predict(reply, None, detail=False, ahead=ahead - 1).ends
            if reason or final:
                text += stream.flush(final=final)
                reply[-1] = reply[-1]._replace(text=text)
        self.reason = reason
        return step._replace(text=text)

    def _reason_after(self, step: Step) -> Reason | None:
        if step.ends:
            return "eos"
        if self._stream.stopped:
            return "stop"
        if len(self.tokens) >= self._limit:
            return "length"
        return None if self.source.has_room(self.tokens) else "window"
