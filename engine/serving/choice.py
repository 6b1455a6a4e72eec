"""One reply of a job, from reading its prompt to its last token."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from glasschat.engine.api import Model
from glasschat.engine.cache import Cache
from glasschat.engine.chat.reply_parts import Parts
from glasschat.engine.generation.batch import successive_seeds
from glasschat.engine.generation.local import LocalSource
from glasschat.engine.generation.loop import Generation
from glasschat.engine.runner import Segment
from glasschat.engine.sampling.report import describe
from glasschat.engine.sampling.sampler import whole_pool
from glasschat.engine.sampling.settings import Sampling
from glasschat.engine.serving.jobs import Job, ReadPrompt, Started, Written
from glasschat.engine.steps import Candidate, Prompt, Step, ends_in_begun_reply
from glasschat.engine.text.stream import TextStream
from glasschat.engine.text.tokenizer import Tokenizer
from glasschat.weights.tensors import Floats


def choices_of(job: Job, model: Model) -> list[Choice]:
    seeds = successive_seeds(job.order.sampling, job.order.samples)
    wanted = ((prompt, sampling) for prompt in job.order.prompts for sampling in seeds)
    return [Choice(job, index, model, *each) for index, each in enumerate(wanted)]


class Choice:
    """A `Generation` whose passes the scheduler makes, and whose cache it may take away."""

    def __init__(
        self, job: Job, index: int, model: Model, prompt: Prompt | list[int], sampling: Sampling
    ) -> None:
        self.job = job
        self.index = index
        self.cache: Cache | None = None
        self.read = 0  # how many of `ids` the cache holds
        # An earlier choice that is reading the same first tokens, and how many those are.
        self.waits_for: tuple[Choice, int] | None = None
        self.started = False
        self.ended = False
        self._model = model
        self._prompt = prompt
        self._sampling = sampling
        self._cached_tokens = 0
        self._scores: list[Step] = []

    @cached_property
    def _generation(self) -> Generation:
        tool_choice = self.job.order.tool_choice
        return self._model.generate(
            self._prompt, self._sampling, tool_choice=tool_choice, truncate=False
        )

    @cached_property
    def _source(self) -> LocalSource:
        assert isinstance(self._generation.source, LocalSource)
        return self._generation.source

    @cached_property
    def _prompt_ids(self) -> list[int]:
        return self._generation.prompt_ids

    @property
    def ids(self) -> list[int]:
        return self._prompt_ids + self._source.ids_of(self._generation.tokens)

    @property
    def length(self) -> int:
        return len(self._prompt_ids) + len(self._generation.tokens)

    @property
    def is_first_sample(self) -> bool:
        return self.index % self.job.order.samples == 0

    @property
    def is_scoring(self) -> bool:
        """No cache keeps the logits of every position, so it then reads all of its prompt."""
        return self.job.order.scores_prompt and not self.started

    @property
    def is_writing(self) -> bool:
        """Not while it reads its prompt, or reads again what it lost with its cache."""
        return self.started and self.read >= self.length - 1

    def checked_prompt(self) -> ReadPrompt:
        """Raises whatever is wrong with it, or with the settings."""
        ids = self._prompt_ids
        prompt = self._prompt
        tokenizer = self._model.tokenizer
        if isinstance(prompt, str):
            return ReadPrompt(len(ids), prompt)
        last = prompt[-1]
        if isinstance(last, int):
            text = "".join(_texts(ids, tokenizer))
            if not self.job.order.recorded:
                return ReadPrompt(len(ids), text)
            return ReadPrompt(len(ids), text, tokenizer.document(text, controls=True) == ids)
        if not ends_in_begun_reply([last]):
            return ReadPrompt(len(ids))
        begun = self._source.spell(last.content, opens_reply=True)
        steps = [_without_odds(token, tokenizer) for token in begun]
        return ReadPrompt(len(ids), begun=_with_texts(steps, tokenizer))

    def attach(self, cache: Cache) -> None:
        self.cache = self._source.cache = cache
        self.read = cache.reusable(self.ids)
        self.waits_for = None
        if not self.started:
            self._cached_tokens = self.read
            self._scores = []

    def detach(self) -> None:
        """With another cache, it computes what it has lost and goes on just the same."""
        self.cache = self.waits_for = None
        self._source.cache = self._model.cache
        self.read = 0

    def unread(self) -> Segment | None:
        """All that must be computed before the next token can be chosen."""
        wanted = self._source.unread(self._generation.tokens)
        return wanted and wanted[0].segment_to(wanted[1])

    def part_of(self, segment: Segment, tokens: int) -> Segment:
        outputs = tokens if self.is_scoring else int(tokens == len(segment.ids))
        return replace(segment, ids=segment.ids[:tokens], outputs=outputs)

    def take_result(self, segment: Segment, logits: Floats) -> None:
        self._source.cache.take_result(segment, logits)
        self.read = segment.end
        if self.is_scoring:
            tokenizer = self._model.tokenizer
            following = self._prompt_ids[segment.position + 1 : segment.end + 1]
            for token, row in zip(following, logits, strict=False):  # the last has none to score
                pool = whole_pool(row, tokenizer)
                self._scores.append(describe(pool, token, self._sampling.top, tokenizer))

    def write(self, *, alone: bool) -> None:
        """Adds a token. A reply that runs `alone` makes its own passes, and can guess in them."""
        if not self.started:
            self._start()
        if not self.job.order.writes:
            self.ended = True
            self.job.report(Written(self.index, None, Parts(), "length"))
            return
        generation = self._generation
        step = generation.advance_in_one_pass(guessing=alone)
        self.read = self.length - 1
        self.ended = generation.reason is not None
        parts = self._splitter.push(step.text, final=self.ended)
        self.job.report(Written(self.index, step, parts, generation.reason))

    def _start(self) -> None:
        scores: list[Step] = []
        if self.is_scoring:
            tokenizer = self._model.tokenizer
            first = _without_odds(self._prompt_ids[0], tokenizer)
            scores = _with_texts([first, *self._scores], tokenizer)
            self._scores = []
        self.started = True
        self._splitter = self._generation.splitter()
        self.job.report(Started(self.index, self._cached_tokens, scores))


def _without_odds(token: int, tokenizer: Tokenizer) -> Step:
    return Step(Candidate.without_odds(token, tokenizer.piece(token)), (), forced=True)


def _texts(ids: Sequence[int], tokenizer: Tokenizer) -> Iterator[str]:
    """What each token adds to a text. What the tokenizer puts before every text adds nothing."""
    opening = len(tokenizer.opening) if ids[: len(tokenizer.opening)] == tokenizer.opening else 0
    stream = TextStream(drop_first_space=tokenizer.adds_space)
    for position, token in enumerate(ids):
        yield stream.push(tokenizer.piece(token)) if position >= opening else ""


def _with_texts(steps: Sequence[Step], tokenizer: Tokenizer) -> list[Step]:
    texts = _texts([step.id for step in steps], tokenizer)
    return [step._replace(text=text) for step, text in zip(steps, texts, strict=True)]
