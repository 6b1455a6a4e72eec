"""A loaded model: the Python API that the commands and the app are built on."""

import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, SupportsIndex

from glasschat.engine.backends.base import LOGITS, Backend
from glasschat.engine.cache import Cache, common_prefix
from glasschat.engine.generation.batch import MOST_IN_BATCH, Batch
from glasschat.engine.generation.context import (
    ChatContext,
    Context,
    PromptTooLongError,
    RawContext,
    Window,
)
from glasschat.engine.generation.local import LocalSource
from glasschat.engine.generation.loop import Generation
from glasschat.engine.guessing.speculator import Speculator
from glasschat.engine.model.taps import Edit, Edits
from glasschat.engine.options import ModelInfo
from glasschat.engine.runner import Runner
from glasschat.engine.sampling.report import describe
from glasschat.engine.sampling.sampler import Sampler, whole_pool
from glasschat.engine.sampling.settings import Sampling
from glasschat.engine.steps import (
    Message,
    Prompt,
    Step,
    Token,
    check_prompt,
    ends_in_begun_reply,
    offered_tools,
)
from glasschat.engine.text.chat import ChatEncoder
from glasschat.engine.text.message_files import read_messages, to_prompt
from glasschat.engine.text.template import ChatTemplate
from glasschat.engine.text.tokenizer import Tokenizer
from glasschat.weights.checkpoint import Checkpoint
from glasschat.weights.common.errors import UsageError
from glasschat.weights.common.progress import Reporter, ignore_progress

# Text, token ids, messages in any shape that `read_messages` knows, or the path of a file of them.
AnyPrompt = str | Path | Mapping[str, Any] | Iterable[Any]


class TokenIds(list[int]):
    """A prompt that is tokenized already."""


def _opens_turn(prompt: Prompt | TokenIds) -> bool:
    """Whether the model's next token is the first of a message."""
    if isinstance(prompt, str | TokenIds):
        return False
    return not (ends_in_begun_reply(prompt) and prompt[-1].content)


class Model:
    """Not for use by two threads at once."""

    def __init__(
        self,
        info: ModelInfo,
        checkpoint: Checkpoint,
        tokenizer: Tokenizer,
        backend: Backend,
        speculator: Speculator | None,
        *,
        special: bool = False,
    ) -> None:
        self.info = info
        self.checkpoint = checkpoint
        self.tokenizer = tokenizer
        self.backend = backend
        self.runner = Runner(checkpoint, backend)
        self.speculator = speculator
        self._special = special
        self._chat = None
        if source := checkpoint.text.chat_template:
            template = ChatTemplate(source, checkpoint.text.special_tokens)
            self._chat = ChatEncoder(template, tokenizer)
        self.cache = self.new_cache()

    def new_cache(self, edits: Iterable[Edit] = (), hidden: Iterable[int] = ()) -> Cache:
        """For keeping a second conversation warm. Without one, `self.cache` is used.

        All that is computed in it has the `edits`, and cannot attend to the `hidden` positions.
        """
        return Cache(self.runner, self.runner.new_state(Edits(tuple(edits), frozenset(hidden))))

    def generate(
        self,
        prompt: AnyPrompt,
        sampling: Sampling | None = None,
        *,
        prefix: Sequence[Step | Token] = (),
        dropped: int = 0,
        cache: Cache | None = None,
        report: Reporter = ignore_progress,
        **settings: Any,
    ) -> Generation:
        """A reply to messages, or the continuation of a string or of token ids.

        `prefix` is the start of a reply to go on from. `dropped` is that of the last reply's last
        step, so that a long chat stays cut at the same place and its cache stays warm.
        """
        sampling = (sampling or self.info.sampling).with_changes(settings).seeded()
        tokens = [step.token() if isinstance(step, Step) else step for step in prefix]
        read = self._read(prompt)
        source = self.source(read, sampling, tokens, dropped, cache, report)
        marked = None
        if self._chat and not isinstance(read, str | TokenIds) and not sampling.constrained:
            marked = self._chat.reply(read, source.prompt_ids)
        return Generation(source, sampling, tokens, marked)

    def generate_batch(
        self, prompts: Iterable[AnyPrompt], sampling: Sampling | None = None, **settings: Any
    ) -> Batch:
        """Replies that share each reading of the weights. Each is what `generate` would give."""
        if isinstance(prompts, str | Path | Mapping):
            raise UsageError("A batch is a list of prompts. For one prompt, use generate().")
        listed = list(islice(prompts, MOST_IN_BATCH + 1))
        if len(listed) > MOST_IN_BATCH:
            raise UsageError(f"A batch holds at most {MOST_IN_BATCH} prompts. Split it.")
        replies = [self.generate(p, sampling, cache=self.new_cache(), **settings) for p in listed]
        return Batch(replies)

    def _read(self, prompt: AnyPrompt) -> Prompt | TokenIds:
        if isinstance(prompt, str):
            return prompt
        if isinstance(prompt, Path):
            return read_messages(prompt)
        if isinstance(prompt, Mapping):
            return to_prompt(prompt)
        if isinstance(prompt, bytes | bytearray) or not isinstance(prompt, Iterable):
            raise UsageError(
                f"A prompt is a string, token ids or messages, not {type(prompt).__name__}."
            )
        items: list[Any] = [prompt] if isinstance(prompt, Message) else list(prompt)
        if not items:
            return ""
        if not all(isinstance(item, SupportsIndex) for item in items):
            return to_prompt(items)
        try:
            ids = TokenIds(map(operator.index, items))
        except TypeError:
            raise UsageError("Token ids must be one flat list of whole numbers.") from None
        for token in ids:
            self.tokenizer.check_id(token)
        return ids

    def source(
        self,
        prompt: Prompt | TokenIds,
        sampling: Sampling,
        prefix: Sequence[Token],
        dropped: int,
        cache: Cache | None,
        report: Reporter,
    ) -> LocalSource:
        if cache is not None and cache.runner is not self.runner:
            raise UsageError("That cache belongs to another model. Make one with new_cache().")
        sampler = Sampler(sampling, sampling.seed or 0, self.tokenizer)
        window = Window(self._context(prompt, sampling), self.info.context)
        # A reply that has begun keeps the context that it began with.
        dropped = prefix[0].dropped if prefix else window.open(dropped, sampling.max_tokens)
        return LocalSource(
            window,
            dropped,
            cache or self.cache,
            sampler,
            self.tokenizer,
            self.speculator,
            report,
            drop_first_space=self.tokenizer.adds_space and _opens_turn(prompt),
        )

    def _context(self, prompt: Prompt | TokenIds, sampling: Sampling) -> Context:
        if isinstance(prompt, str | TokenIds):
            ids = self.document(prompt) if isinstance(prompt, str) else prompt
            kept = common_prefix(self.tokenizer.opening, ids)
            return RawContext(ids[:kept], ids[kept:])
        encoder = self._chat_encoder(prompt)
        if prompt[0].role == "system":
            self._refuse_far_too_long(prompt[0].content, "The system prompt")
        self._refuse_far_too_long(prompt[-1].content, "This message")
        # A constraint holds from the first token, which leaves no place for a thought.
        encode = encoder.encoder(
            prompt, offered_tools(prompt), sampling.think, answer_only=sampling.constrained
        )
        return ChatContext(prompt, encode)

    def _chat_encoder(self, messages: Sequence[Message]) -> ChatEncoder:
        check_prompt(messages)
        if self._chat is None:
            raise UsageError(
                f"{self.info.name} has no chat template. Give plain text, or a template with "
                "--chat-template."
            )
        return self._chat

    def _refuse_far_too_long(self, text: str, name: str) -> None:
        """Tokenizing megabytes takes gigabytes, so it is not done just to learn their number."""
        most = 2 * self.info.context
        if self.tokenizer.far_exceeds(text, most):
            raise PromptTooLongError(
                f"{name} takes over {most:,} tokens, and the context window holds "
                f"{self.info.context:,}. Shorten it, or raise --context."
            )

    def document(self, text: str) -> list[int]:
        """The ids of a text on its own."""
        check_prompt(text)
        if not (ids := self.tokenizer.document(text, controls=self._special)):
            raise UsageError("This model's vocabulary has no token for that text. Give another.")
        return ids

    def _whole_ids(self, prompt: Prompt | TokenIds) -> list[int]:
        if isinstance(prompt, str):
            return self.document(prompt)
        if isinstance(prompt, TokenIds):
            return prompt
        encoder = self._chat_encoder(prompt)
        return encoder.encoder(prompt, offered_tools(prompt), for_reply=False)(prompt)

    def checked_document(self, text: str) -> list[int]:
        self._refuse_far_too_long(text, "The text")
        return self.checked(self.document(text))

    def checked(self, ids: list[int]) -> list[int]:
        """For views that need all of a text in the window at once."""
        if len(ids) > self.info.context:
            raise UsageError(
                f"The text has {len(ids):,} tokens, and the context window holds "
                f"{self.info.context:,}. Shorten it, or raise --context."
            )
        return ids

    def score(
        self,
        text: AnyPrompt,
        top: int = 10,
        report: Reporter = ignore_progress,
        first: int = 1,
    ) -> Iterator[Step]:
        """A step for each token from `first` on, of a text, of ids or of a chat as it is read.

        A long text is read in half-overlapping windows.
        """
        ids = self._whole_ids(self._read(text))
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
