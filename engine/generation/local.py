"""Predictions from our own decoder: fit the window, reuse the cache, sample."""

from collections.abc import Iterator, Sequence

from glasschat.engine.cache import Cache
from glasschat.engine.generation.context import Window
from glasschat.engine.guessing.speculator import Speculator
from glasschat.engine.sampling.report import describe
from glasschat.engine.sampling.sampler import Sampled, Sampler
from glasschat.engine.steps import Step, Token
from glasschat.engine.text.tokenizer import Tokenizer
from glasschat.weights.common.errors import UsageError
from glasschat.weights.common.progress import Reporter

type Fitted = tuple[list[int], int]  # the ids that fit in the window, and how much was dropped


class LocalSource:
    def __init__(
        self,
        window: Window,
        dropped: int,
        cache: Cache,
        sampler: Sampler,
        tokenizer: Tokenizer,
        speculator: Speculator | None,
        report: Reporter,
        *,
        drop_first_space: bool,
    ) -> None:
        self._window = window
        self._dropped = dropped
        self.cache = cache
        self._sampler = sampler
        self._tokenizer = tokenizer
        self._speculator = speculator
        self._report = report
        self.drop_first_space = drop_first_space
        self._listed: tuple[list[int], Token | None] = ([], None)
        self._marked_prompt = 0  # its length

    @property
    def prompt_ids(self) -> list[int]:
        return self._window.ids((), self._dropped)

    def dropped_tokens(self, dropped: int | None = None) -> int:
        return self._window.dropped_tokens(self._dropped if dropped is None else dropped)

    def ids_of(self, reply: Sequence[Token]) -> list[int]:
        """A reply mostly grows by one token, and a long one is slow to list again each time."""
        ids, last = self._listed
        known = len(ids) if 0 < len(ids) <= len(reply) and reply[len(ids) - 1] is last else 0
        if known < len(reply) or not known:
            ids = ids[:known] + [token.id for token in reply[known:]]
            self._listed = ids, reply[-1] if reply else None
        return ids

    def _fit(self, reply: Sequence[Token]) -> Fitted | None:
        dropped = max(self._dropped, reply[-1].dropped) if reply else self._dropped
        return self._window.make_room(self.ids_of(reply), dropped)

    def has_room(self, reply: Sequence[Token]) -> bool:
        return self._fit(reply) is not None

    def spell(self, text: str, *, opens_reply: bool = False) -> list[int]:
        if opens_reply and self.drop_first_space:
            return self._tokenizer.encode(text)
        return self._tokenizer.continuation(text)

    def meets_constraint(self, text: str) -> bool:
        return self._sampler.accepts(text)

    def context(self, reply: Sequence[Token]) -> Fitted:
        """The ids that the model reads to predict what follows `reply`, and what they leave out."""
        if (fitted := self._fit(reply)) is None:
            raise UsageError("The context window is full. Start a new chat, or raise --context.")
        return fitted

    def _mark_turns(self, ids: list[int], written: int) -> None:
        """Say where the next prompt may part from this one, for layers that cannot rewind.

        An edit parts after a turn's opening token, a template that drops thoughts at the token
        that opens one, and a regenerate at the prompt's last token.
        """
        length = len(ids) - written
        if not self.cache.state.snapshots or length == self._marked_prompt:
            return
        self._marked_prompt = length
        openings = self._tokenizer.added_ids - self._tokenizer.end_ids
        self.cache.turn_starts = [n for n in range(length - 1) if ids[n] in openings]
        self.cache.turn_starts.append(length - 1)

    def _next_ids(self, reply: Sequence[Token]) -> list[int]:
        ids, _ = self.context(reply)
        self._mark_turns(ids, len(reply))
        return ids

    def unread(self, reply: Sequence[Token]) -> tuple[Cache, list[int]] | None:
        """The cache, and the ids that it must reach for the next prediction, if it has not."""
        ids = self._next_ids(reply)
        return (self.cache, ids) if self.cache.recall(ids) is None else None

    def read_ahead(self) -> Iterator[None]:
        """Get ready for a reply's first token, pausing often."""
        ids = self._next_ids(())
        yield from self.cache.read_gradually(ids)
        draft = self._speculator and self._speculator.draft
        if draft and draft.can_read(ids):
            yield from draft.cache.read_gradually(ids)

    def expect(self, reply: Sequence[Token], forced: Sequence[int]) -> None:
        for token in forced:
            self._tokenizer.check_id(token)
        ids = self._next_ids(reply)
        self.cache.logits(ids, self._report, forced[: self._window.size - len(ids) - 1])

    def sample(self, reply: Sequence[Token], ids: list[int], ahead: int = 0) -> Sampled:
        reply_ids = self.ids_of(reply)
        cache = self.cache
        self._mark_turns(ids, len(reply))
        logits = cache.recall(ids)
        if logits is None and self._speculator and ahead > 0:
            deepest = min(ahead, self._window.size - len(ids) - 1)
            logits = self._speculator.logits(
                cache, self._sampler, ids, reply_ids, deepest, self._report
            )
        if logits is None:
            logits = cache.logits(ids, self._report)
        return self._sampler.sample(logits, ids, reply_ids)

    def predict(
        self, reply: Sequence[Token], forced: int | None, *, detail: bool, ahead: int
    ) -> Step:
        tokenizer = self._tokenizer
        if forced is not None:
            tokenizer.check_id(forced)
            if not self._sampler.permits(self.ids_of(reply), forced):
                raise UsageError(
                    f"{tokenizer.text(forced)!r} would break the constraint. Pick another token."
                )
        ids, dropped = self.context(reply)
        sampled = self.sample(reply, ids, ahead)
        token = sampled.token if forced is None else forced
        step = describe(
            sampled.model, token, self._sampler.settings.top, tokenizer, sampled, detail=detail
        )
        return step._replace(
            forced=token != sampled.token, dropped=dropped, context_tokens=len(ids)
        )
