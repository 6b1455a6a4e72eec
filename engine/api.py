"""A loaded model: the Python API that the commands and the app are built on."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from glasschat.engine.backends.base import LOGITS
from glasschat.engine.cache import Cache
from glasschat.engine.editing import tap_edits, with_checksum
from glasschat.engine.edits import UNEDITED, ModelEdits
from glasschat.engine.generation.batch import (
    Batch,
    fitting_at_once,
    successive_seeds,
)
from glasschat.engine.generation.local import LocalSource
from glasschat.engine.generation.loop import Generation
from glasschat.engine.generation.prompting import Prompter, first_section
from glasschat.engine.generation.tally import MOST_IN_BATCH
from glasschat.engine.guessing.speculator import Speculator
from glasschat.engine.model.taps import NO_EDITS, Edit
from glasschat.engine.options import ModelInfo
from glasschat.engine.runner import Runner
from glasschat.engine.sampling.report import describe
from glasschat.engine.sampling.sampler import Sampler, whole_pool
from glasschat.engine.sampling.settings import Sampling
from glasschat.engine.steering import contrast
from glasschat.engine.steps import Prompt, Step, Token
from glasschat.engine.text.prompts import AnyPrompt, TokenIds, read_any
from glasschat.engine.text.tokenizer import Tokenizer
from glasschat.engine.tools.definitions import ToolChoice
from glasschat.engine.tools.use import ToolUse
from glasschat.weights.common.errors import UsageError
from glasschat.weights.common.paths import expand_home
from glasschat.weights.common.progress import Reporter, ignore_progress
from glasschat.weights.formats.control_vector import ControlVector, read_control_vector
from glasschat.weights.tensors import Floats


class Model:
    """Not for use by two threads at once."""

    def __init__(
        self,
        info: ModelInfo,
        runner: Runner,
        tokenizer: Tokenizer,
        prompter: Prompter,
        speculator: Speculator | None,
    ) -> None:
        self.info = info
        self.checkpoint = runner.checkpoint
        self.tokenizer = tokenizer
        self.backend = runner.backend
        self.runner = runner
        self.speculator = speculator
        self.prompter = prompter
        self._edits = NO_EDITS
        self._unedited: Model | None = None
        self.cache = self.new_cache()

    @property
    def unedited(self) -> Model:
        return self._unedited or self

    def edited(
        self,
        *,
        off: str | Sequence[str] = (),
        scale: Mapping[str, float] | str | Sequence[str] = (),
        steer: str | Path | ControlVector | None = None,
        toward: str | Sequence[str] = (),
        away: str | Sequence[str] = (),
        steer_strength: float = 1.0,
    ) -> Model:
        """The same weights with these edits, and no others. It has a cache of its own."""
        vector = steer if isinstance(steer, ControlVector) else None
        parts = {"off": off, "scale": scale}
        source = {"steer": vector.name if vector else steer, "toward": toward, "away": away}
        edits = UNEDITED.with_changes({**parts, **source, "steer_strength": steer_strength})
        return self.with_edits(edits, vector=vector)

    def with_edits(
        self,
        edits: ModelEdits,
        report: Reporter = ignore_progress,
        vector: ControlVector | None = None,
    ) -> Model:
        """`vector` stands in for the file that the edits name."""
        if not edits:
            return self.unedited
        if edits.steer:
            vector = vector or read_control_vector(Path(expand_home(edits.steer)))
            edits = with_checksum(edits, vector)
        elif edits.toward:
            vector = self.steering_vector(edits.toward, edits.away, report=report)
        other = copy(self.unedited)
        other._unedited = self.unedited
        other._edits = NO_EDITS.plus(tap_edits(edits, vector, self.checkpoint.spec))
        other.info = replace(self.info, edits=edits)
        other.cache = other.new_cache()
        return other

    def steering_vector(
        self,
        toward: str | Sequence[str],
        away: str | Sequence[str],
        layers: Iterable[int] | None = None,
        report: Reporter = ignore_progress,
    ) -> ControlVector:
        """What tells the first texts from the second, in the unedited model's residual stream."""
        texts = UNEDITED.with_changes({"toward": toward, "away": away})
        # The first token is left out, so it must not be the text's own.
        opening = [] if self.tokenizer.opening else self.tokenizer.encode("\n")

        def encoded(side: Sequence[str]) -> list[list[int]]:
            return [self.checked(opening + self.checked_document(text)) for text in side]

        return contrast(self.runner, encoded(texts.toward), encoded(texts.away), layers, report)

    def new_cache(self, edits: Iterable[Edit] = (), hidden: Iterable[int] = ()) -> Cache:
        """For keeping a second conversation warm. Without one, `self.cache` is used.

        All that is computed in it has the `edits` after the model's own, and cannot attend to the
        `hidden` positions.
        """
        state = self.runner.new_state(self._edits.plus(edits, hidden))
        return Cache(self.runner, state, self._edits)

    def generate(
        self,
        prompt: AnyPrompt,
        sampling: Sampling | None = None,
        *,
        prefix: Sequence[Step | Token] = (),
        dropped: int = 0,
        cache: Cache | None = None,
        tool_choice: ToolChoice | str | None = None,
        truncate: bool = True,
        report: Reporter = ignore_progress,
        **settings: Any,
    ) -> Generation:
        """A reply to messages, or the continuation of a string or of token ids.

        `prefix` is the start of a reply to go on from. `dropped` is that of the last reply's last
        step, so that a long chat stays cut at the same place and its cache stays warm.
        With a `tool_choice`, calls of the tools that the messages offer are read from the reply.
        Without `truncate`, nothing is ever dropped to fit the window.
        """
        sampling = (sampling or self.info.sampling).with_changes(settings).seeded()
        tokens = [step.token() if isinstance(step, Step) else step for step in prefix]
        read = read_any(prompt, self.tokenizer)
        self.prompter.check_awaits_reply(read)
        tools = None if tool_choice is None else self.prompter.tool_use(read, tool_choice)
        source = self.source(
            read, sampling, tokens, dropped, cache, report, tools=tools, truncate=truncate
        )
        marked = None
        if not isinstance(read, str | TokenIds) and (tools or not sampling.constrained):
            marked = self.prompter.chat.reply(read, source.prompt_ids)
        return Generation(source, sampling, tokens, marked, first_section(read, sampling), tools)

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

    def sample(
        self,
        prompt: AnyPrompt,
        count: int,
        sampling: Sampling | None = None,
        *,
        prefix: Sequence[Step | Token] = (),
        dropped: int = 0,
        tool_choice: ToolChoice | str | None = None,
        report: Reporter = ignore_progress,
        **settings: Any,
    ) -> Batch:
        """Many replies to one prompt. Reply i is the one that `generate` gives with seed + i."""
        read = read_any(prompt, self.tokenizer)
        seeds = successive_seeds((sampling or self.info.sampling).with_changes(settings), count)
        reply = partial(
            self.generate,
            read,
            prefix=prefix,
            dropped=dropped,
            tool_choice=tool_choice,
            report=report,
        )
        return Batch(map(reply, seeds), fitting_at_once(self.info, seeds[0]), report)

    def source(
        self,
        prompt: Prompt | TokenIds,
        sampling: Sampling,
        prefix: Sequence[Token],
        dropped: int,
        cache: Cache | None,
        report: Reporter,
        *,
        tools: ToolUse | None = None,
        truncate: bool = True,
    ) -> LocalSource:
        if cache and (cache.runner, cache.model_edits) != (self.runner, self._edits):
            raise UsageError(
                "That cache belongs to another model, or to other edits. Make one with new_cache()."
            )
        window = self.prompter.window(prompt, sampling, tools, truncate=truncate)
        # A reply that has begun keeps the context that it began with.
        dropped = prefix[0].dropped if prefix else window.open(dropped, sampling.max_tokens)
        grammar = tools.grammar(self.tokenizer, sampling) if tools else None
        sampler = Sampler(sampling, sampling.seed or 0, self.tokenizer, grammar)
        return LocalSource(
            window,
            dropped,
            cache or self.cache,
            sampler,
            self.tokenizer,
            self.speculator,
            report,
            # A constraint may ask for that space.
            drop_first_space=self.prompter.drops_first_space(prompt) and not sampling.constrained,
        )

    def document(self, text: str) -> list[int]:
        """The ids of a text on its own."""
        return self.prompter.document(text)

    def prompt_ids(self, prompt: AnyPrompt) -> list[int]:
        """All that the model reads before its next token. It must fit in the window."""
        read = read_any(prompt, self.tokenizer)
        if isinstance(read, str):
            return self.checked_document(read)
        return self.checked(self.prompter.context(read, self.info.sampling).ids((), 0))

    def text_ids(self, text: AnyPrompt) -> list[int]:
        """Of a text or a chat as it stands, with no reply opened after it."""
        prompt = read_any(text, self.tokenizer)
        if isinstance(prompt, str):
            return self.document(prompt)
        if isinstance(prompt, TokenIds):
            return prompt
        return self.prompter.chat_as_it_stands(prompt)

    def checked_document(self, text: str) -> list[int]:
        self.prompter.refuse_far_too_long(text, "The text")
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
        """A step for each token from `first` on, of a text, of ids or of a chat as it is read."""
        ids = self.text_ids(text)
        first = max(first, self.prompter.first_scored(ids))
        predictions = self.predictions(ids, first, self.info.context, report)
        for token, (logits, seen) in zip(ids[first:], predictions, strict=True):
            step = describe(whole_pool(logits, self.tokenizer), token, top, self.tokenizer)
            yield step._replace(text=step.chosen.text, context_tokens=seen)

    def predictions(
        self, ids: list[int], first: int, window: int, report: Reporter
    ) -> Iterator[tuple[Floats, int]]:
        """The logits before each token from `first` on, and how many tokens they came from.

        A long text is read in half-overlapping windows.
        """
        done = first
        while done < len(ids):
            start = 0 if done <= window else done - window // 2
            opening = self.tokenizer.opening if start else []
            seen = (opening + ids[start : min(start + window, len(ids) - 1)])[:window]
            for result in self.cache.passes(seen, len(opening) + done - start - 1, report):
                for logits in result[LOGITS]:
                    yield logits, done - start
                    done += 1
