"""A loaded model: the Python API that the commands and the app are built on."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from glasschat.engine.backends.base import LOGITS, Backend
from glasschat.engine.cache import Cache
from glasschat.engine.generation.context import ChatContext, Context, RawContext, Window
from glasschat.engine.generation.local import LocalSource
from glasschat.engine.generation.loop import Generation
from glasschat.engine.generation.speculation import Speculator
from glasschat.engine.options import ModelInfo
from glasschat.engine.sampling.report import describe
from glasschat.engine.sampling.sampler import Sampler, whole_pool
from glasschat.engine.sampling.settings import Sampling
from glasschat.engine.steps import Message, Prompt, Step, Token, check_prompt
from glasschat.engine.text.chat import ChatEncoder
from glasschat.engine.text.template import ChatTemplate
from glasschat.engine.text.tokenizer import Tokenizer
from glasschat.weights.checkpoint import Checkpoint
from glasschat.weights.errors import UsageError
from glasschat.weights.progress import Reporter, ignore_progress


class Model:
    """Not for use by two threads at once."""

    def __init__(
        self,
        info: ModelInfo,
        checkpoint: Checkpoint,
        tokenizer: Tokenizer,
        backend: Backend,
        speculator: Speculator | None,
    ) -> None:
        self.info, self.checkpoint, self.tokenizer, self.backend = (
            info,
            checkpoint,
            tokenizer,
            backend,
        )
        self._speculator, self._chat = speculator, None
        if source := checkpoint.text.chat_template:
            self._chat = ChatEncoder(
                ChatTemplate(source, checkpoint.text.special_tokens), tokenizer
            )
        self.cache = self.new_cache()

    def new_cache(self) -> Cache:
        """For keeping a second conversation warm. Without one, `self.cache` is used."""
        return Cache(self.checkpoint, self.backend)

    def generate(
        self,
        prompt: Prompt | Sequence[Mapping[str, str]],
        sampling: Sampling | None = None,
        *,
        prefix: Sequence[Step | Token] = (),
        dropped: int = 0,
        cache: Cache | None = None,
        report: Reporter = ignore_progress,
        **settings: Any,
    ) -> Generation:
        """A reply to messages, or the continuation of a string.

        `prefix` is the start of a reply to go on from. `dropped` is that of the last reply's last
        step, so that a long chat stays cut at the same place and its cache stays warm.
        """
        sampling = (sampling or self.info.sampling).with_changes(settings).seeded()
        if not isinstance(prompt, str):
            prompt = [
                m if isinstance(m, Message) else Message(m["role"], m["content"]) for m in prompt
            ]
        tokens = [step.token() if isinstance(step, Step) else step for step in prefix]
        return Generation(
            self.source(prompt, sampling, tokens, dropped, cache, report), sampling, tokens
        )

    def source(
        self,
        prompt: Prompt,
        sampling: Sampling,
        prefix: Sequence[Token],
        dropped: int,
        cache: Cache | None,
        report: Reporter,
    ) -> LocalSource:
        check_prompt(prompt)
        if cache is not None and cache.backend is not self.backend:
            raise UsageError("That cache belongs to another model. Make one with new_cache().")
        sampler = Sampler(sampling, sampling.seed or 0, self.tokenizer)
        window = Window(self._context(prompt, sampling.think), self.info.context)
        # A reply that has begun keeps the context that it began with.
        dropped = prefix[0].dropped if prefix else window.open(dropped, sampling.max_tokens)
        spaced = self.tokenizer.adds_space and not isinstance(prompt, str)
        return LocalSource(
            window,
            dropped,
            cache or self.cache,
            sampler,
            self.tokenizer,
            self._speculator,
            report,
            drop_first_space=spaced,
        )

    def _context(self, prompt: Prompt, think: bool | None) -> Context:
        if isinstance(prompt, str):
            return RawContext(
                self.tokenizer.opening, self.document(prompt)[len(self.tokenizer.opening) :]
            )
        if self._chat is None:
            raise UsageError(
                f"{self.info.name} has no chat template. Give plain text, or a template with "
                "--chat-template."
            )
        return ChatContext(prompt, partial(self._chat.encode, think=think))

    def document(self, text: str) -> list[int]:
        """The ids of a text on its own."""
        check_prompt(text)
        if not (ids := self.tokenizer.document(text)):
            raise UsageError("This model's vocabulary has no token for that text. Give another.")
        return ids

    def checked(self, ids: list[int]) -> list[int]:
        """For views that need all of a text in the window at once."""
        if len(ids) > self.info.context:
            raise UsageError(
                f"The text has {len(ids):,} tokens, and the context window holds "
                f"{self.info.context:,}. Shorten it, or raise --context."
            )
        return ids

    def spell(self, text: str, generation: Generation, *, first: bool) -> list[int]:
        """The tokens that would add `text` to a reply."""
        opens = first and not generation.tokens and generation.source.drop_first_space
        return self.tokenizer.encode(text) if opens else self.tokenizer.continuation(text)

    def score(
        self,
        text: str | Sequence[int],
        top: int = 10,
        report: Reporter = ignore_progress,
        first: int = 1,
    ) -> Iterator[Step]:
        """A step for each token from `first` on.

        A long text is read in half-overlapping windows.
        """
        ids = self.document(text) if isinstance(text, str) else list(text)
        size, done = self.info.context, first
        while done < len(ids):
            start = 0 if done <= size else done - size // 2
            opening = self.tokenizer.opening if start else []
            seen = (opening + ids[start : min(start + size, len(ids) - 1)])[:size]
            for result in self.cache.passes(seen, len(opening) + done - start - 1, report):
                for logits in result[LOGITS]:
                    step = describe(
                        whole_pool(logits, self.tokenizer), ids[done], top, self.tokenizer
                    )
                    yield step._replace(text=step.chosen.text, context_tokens=done - start)
                    done += 1
