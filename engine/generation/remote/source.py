"""A reply from a server: one stream stays open for as long as the reply follows it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import takewhile

from glasschat.engine.generation.context import PromptTooLongError
from glasschat.engine.generation.loop import Generation
from glasschat.engine.generation.remote.alignment import Aligner
from glasschat.engine.generation.remote.chunks import Finish
from glasschat.engine.generation.remote.connection import WindowError
from glasschat.engine.generation.remote.servers.base import CannotContinueError, Query, Server
from glasschat.engine.generation.remote.vocabulary import END_TOKEN, Vocabulary, is_whole_text
from glasschat.engine.generation.remote.window import ServerWindow
from glasschat.engine.sampling.settings import Sampling
from glasschat.engine.steps import (
    Candidate,
    Message,
    Reason,
    Step,
    Token,
    ends_in_begun_reply,
    offered_tools,
)
from glasschat.engine.text import thoughts
from glasschat.weights.common.errors import UsageError

SPARE_TOKENS = 8  # for a character of several tokens, and for marks that the server hides
MOST_TOKENS = 10_000_000


class ReplyCutError(UsageError):
    """The server has no more to give. Only its stream can tell, so it comes as an error."""

    def __init__(self, reason: Reason, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class RemoteGeneration(Generation):
    source: RemoteSource

    def __iter__(self) -> Iterator[Step]:
        try:
            yield from super().__iter__()
        except ReplyCutError as cut:
            self.reason = cut.reason
            # The cut came as the loop looked past what may have begun a stop string.
            if self._stream.holding and self.source.last_step:
                text = self.tokens[-1].text + self._stream.flush(final=False)
                self.tokens[-1] = self.tokens[-1]._replace(text=text)
                yield self.source.last_step._replace(text=text)


def _steps(server: Server, aligner: Aligner, query: Query) -> Iterator[Step | Finish]:
    """No method of the source: a cycle would keep the connection open, and the server writing."""
    for chunk in server.stream(query):
        yield from aligner.push(chunk)
        if chunk.finish:
            yield chunk.finish
            return
    raise server.connection.broken_off()


class RemoteSource:
    drop_first_space = False

    def __init__(
        self,
        server: Server,
        vocabulary: Vocabulary,
        messages: Sequence[Message],
        sampling: Sampling,
        prefix: Sequence[Token],
        dropped: int,
        window_size: int,
    ) -> None:
        self._server = server
        self._vocabulary = vocabulary
        self._prefix = tuple(prefix)
        tools = offered_tools(messages)
        self._begun = ""
        last = messages[-1]
        has_plain_answer = last.content and not thoughts.opens_thought(last.content)
        if ends_in_begun_reply(messages) and not has_plain_answer:
            # A template would close its thought, or put an empty one before it.
            self._begun = thoughts.with_thought_inside(last)
            messages = messages[:-1]
        self._whole = Query(tuple(messages), sampling, tools)
        self._window = ServerWindow(server, self._whole, window_size)
        self._carried = dropped
        self._first_dropped: int | None = None
        self.last_step: Step | None = None  # that the server itself chose
        # The open stream:
        self._stream: Iterator[Step | Finish] = iter(())
        self._next: Step | Finish | None = None
        self._index = 0  # where in the reply `_next` belongs
        self._dropped = 0
        self._seen = 0  # the tokens of its request
        self._last_wanted = 0  # the index of the last token that it was opened for
        self._capped = False  # whether it was asked for fewer, to fit the window

    @property
    def prompt_ids(self) -> list[int]:
        """Empty where they are not known."""
        if self._begun:
            return []
        with self._server.connection.explained():
            return self._window.prompt_ids(self._dropped_at_start())

    def dropped_tokens(self, dropped: int | None = None) -> int:
        with self._server.connection.explained():
            return self._window.dropped_tokens(
                self._dropped_at_start() if dropped is None else dropped
            )

    def _dropped_at_start(self) -> int:
        """Known for sure only once the server has taken the request."""
        if self._first_dropped is None:
            self._open(self._prefix, self._whole.sampling.max_tokens - 1)
        return self._first_dropped or 0

    def has_room(self, reply: Sequence[Token]) -> bool:
        return True

    def spell(self, text: str, *, opens_reply: bool = False) -> list[int]:
        """Only the server knows its tokens, so typed text goes in as one piece."""
        return [self._vocabulary.id_of(text.encode())] if text else []

    def meets_constraint(self, text: str) -> bool:
        return True

    def expect(self, reply: Sequence[Token], forced: Sequence[int]) -> None:
        """A server is asked for one place at a time."""

    def predict(
        self, reply: Sequence[Token], forced: int | None, *, detail: bool, ahead: int
    ) -> Step:
        with self._server.connection.explained():
            step = self._step_after(reply, max(ahead, 0))
        step = step._replace(dropped=self._dropped, context_tokens=self._seen + step.context_tokens)
        self.last_step = step if forced is None else None
        if forced is None or forced == step.id:
            return step
        return self._with_choice(step, forced)

    def _with_choice(self, step: Step, token: int) -> Step:
        chosen = next((candidate for candidate in step.top if candidate.id == token), None)
        if chosen is None and token in self._vocabulary.pieces:
            # The server tells nothing about a token outside its list.
            chosen = Candidate.without_odds(token, self._vocabulary.pieces[token])
        if chosen is None:
            raise UsageError("The server does not offer that token here. Type its text instead.")
        blank_end = not chosen.piece and self._server.end_token_is_blank
        ends = blank_end or (chosen.rank > 0 and bool(END_TOKEN.fullmatch(chosen.piece)))
        if not ends and not (chosen.piece and is_whole_text(chosen.piece)):
            raise UsageError("A server cannot go on from part of a character. Type all of it.")
        return step._replace(chosen=chosen, forced=True, ends=ends)

    def _step_after(self, reply: Sequence[Token], ahead: int) -> Step:
        if not self._follow(reply):
            self._open(reply, ahead)
        if isinstance(self._next, Step):
            return self._next
        full = self._next == "window" or self._capped
        if not full and len(reply) <= self._last_wanted:
            raise ReplyCutError("length", "The server wrote no more. Raise max-tokens.")
        try:
            self._open(reply, ahead)
        except (PromptTooLongError, CannotContinueError) as error:
            if not full:
                raise
            raise ReplyCutError(
                "window", "The server's context window is full. Start a new chat."
            ) from error
        return self._step_after(reply, ahead)

    def _follow(self, reply: Sequence[Token]) -> bool:
        """Whether the open stream leads to the end of `reply`. If so, it is read that far."""
        # Every token passes through `predict`, so only the last can be other than expected.
        expected = self._next.chosen.piece if isinstance(self._next, Step) else None
        if len(reply) == self._index + 1 and reply[-1].piece == expected:
            self._next = None  # in case reading fails
            self._index += 1
            self._next = next(self._stream)
        return self._next is not None and len(reply) == self._index

    def _open(self, reply: Sequence[Token], ahead: int) -> None:
        self._stream = iter(())  # a server with one slot must be rid of the last request first
        self._next = None
        query = self._query(reply)
        wanted = min(ahead + 1 + SPARE_TOKENS, MOST_TOKENS)
        dropped = max(self._carried, reply[-1].dropped if reply else 0)
        dropped, asked = self._window.fit(query.written, dropped, wanted, opening=not reply)
        while self._next is None:
            try:
                self._request(query, dropped, asked, capped=asked < wanted)
            except WindowError as error:
                dropped, asked = self._window.refit(error, query.written, dropped, asked)
        self._index = len(reply)
        self._last_wanted = len(reply) + ahead
        if self._first_dropped is None:
            self._first_dropped = dropped

    def _request(self, query: Query, dropped: int, asked: int, *, capped: bool) -> None:
        query = query._replace(
            messages=self._window.messages(dropped),
            sampling=replace(query.sampling, max_tokens=asked),
        )
        self._stream = _steps(self._server, Aligner(self._vocabulary, query), query)
        first = next(self._stream)
        if first == "window" or (first == "length" and capped):
            raise WindowError("it has no room for another token")
        self._next = first
        self._dropped = dropped
        self._capped = capped
        self._seen = self._window.length(query.written, dropped)

    def _query(self, reply: Sequence[Token]) -> Query:
        try:
            written = self._begun + b"".join(token.piece for token in reply).decode()
        except UnicodeDecodeError:
            raise CannotContinueError("part of a character") from None
        tail = list(takewhile(self._has_own_id, reversed(reply)))
        sampling = self._whole.sampling
        # Each point of a reply has a seed of its own, or every step would draw the same number.
        seed = ((sampling.seed or 0) + len(reply)) % 2**31
        return self._whole._replace(
            sampling=replace(sampling, seed=seed),
            written=written,
            tail=tuple((token.id, token.piece) for token in reversed(tail)),
        )

    def _has_own_id(self, token: Token) -> bool:
        vocabulary = self._vocabulary
        return token.id in vocabulary.own_ids and vocabulary.pieces[token.id] == token.piece
