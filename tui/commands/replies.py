"""Prints what `generate` writes: one reply as it streams, or many samples."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from glasschat.engine.generation.tally import distinct_answers
from glasschat.engine.options import ModelInfo
from glasschat.engine.steps import Step
from glasschat.tui.commands.output import (
    candidate_json,
    emit,
    notice,
    progress,
    show,
    terminal_canvas,
    write,
)
from glasschat.weights.common.errors import GlasschatError
from glasschat.weights.common.progress import Progress
lazy from glasschat.engine.chat.reply_parts import Parts
lazy from glasschat.engine.generation.batch import Batch
lazy from glasschat.engine.generation.loop import Generation
lazy from glasschat.tui.drawing.samples import samples_lines


def _dropped_notice(tokens: int, info: ModelInfo) -> str:
    count = f"{tokens:,}" if info.counts_tokens else f"{tokens:,} or so"
    size = f" of {info.context:,}" if info.context else ""
    return f"The oldest {count} tokens were dropped to fit the context window{size}."


def _token_json(step: Step) -> dict[str, Any]:
    return candidate_json(step.chosen) | {
        "text": step.text,
        "rank": step.rank or None,
        "entropy": step.entropy,
        "draw": step.draw.value if step.draw else None,
        "top": [candidate_json(candidate) for candidate in step.top],
    }


def _calls_json(parts: Parts) -> dict[str, Any]:
    calls = [{"name": c.name, "arguments": json.loads(c.arguments)} for c in parts.tool_calls]
    return {"reasoning": parts.reasoning, "content": parts.content, "tool_calls": calls}


class ReplyPrinter:
    """A sample's text is not streamed, since others are being written beside it."""

    def __init__(
        self,
        generation: Generation,
        info: ModelInfo,
        conversation: str | None,
        sample: int | None = None,
        *,
        as_json: bool,
    ) -> None:
        self.generation = generation
        self.steps: list[Step] = []
        self._info = info
        self._conversation = conversation
        self._sample = sample
        self._as_json = as_json
        self._cut: int | None = None
        self._dropped = generation.source.dropped_tokens()
        self.finished = False
        self._emit(
            type="start",
            prompt_ids=generation.prompt_ids,
            dropped_tokens=self._dropped,
            backend=info.backend,
            precision=info.precision,
            seed=generation.sampling.seed,
            model=info.name,
            estimated=not info.counts_tokens,
            **({"edits": info.edits.as_dict()} if info.edits else {}),
        )
        if self._dropped and not sample:
            notice(_dropped_notice(self._dropped, info))

    @property
    def text(self) -> str:
        return "".join(step.text for step in self.steps)

    def _emit(self, **fields: Any) -> None:
        if self._as_json:
            emit(**fields, **({} if self._sample is None else {"sample": self._sample}))

    def add(self, step: Step) -> None:
        if step.dropped != self._cut:
            self._cut = step.dropped
            self._tell_of_cut(self.generation.source.dropped_tokens(step.dropped))
        self.steps.append(step)
        if self._as_json:
            self._emit(type="token", **_token_json(step))
        elif self._sample is None:
            write(step.text)

    def _tell_of_cut(self, dropped: int) -> None:
        if dropped == self._dropped:
            return
        self._dropped = dropped
        self._emit(type="truncated", dropped_tokens=dropped)
        if not self._as_json:
            notice(f"[{_dropped_notice(dropped, self._info)}]")

    def finish(self, reason: str | None) -> None:
        self.finished = True
        text = self.text
        full = reason == "window"
        stored = {"conversation": self._conversation} if self._conversation and self.steps else {}
        calls = _calls_json(self.generation.parts) if self.generation.tools else {}
        reason = "length" if full else reason
        self._emit(type="end", reason=reason, text=text, window_full=full, **stored, **calls)
        if not self._as_json and self._sample is None and text and not text.endswith("\n"):
            write("\n")


def print_reply(printer: ReplyPrinter, on_step: Callable[[Step], None] | None) -> None:
    try:
        for step in printer.generation:
            if on_step:
                on_step(step)
            printer.add(step)
    except KeyboardInterrupt:
        with suppress(OSError):
            printer.finish("cancelled")
        raise
    printer.finish(printer.generation.reason)


class SamplesPrinter:
    def __init__(
        self, batch: Batch, count: int, info: ModelInfo, conversation: str | None, *, as_json: bool
    ) -> None:
        self.samples: list[ReplyPrinter] = []
        self._batch = batch
        self._count = count
        self._info = info
        self._conversation = conversation
        self._as_json = as_json

    def run(self) -> None:
        """An interrupt still gives what there is so far."""
        try:
            self._follow()
        except KeyboardInterrupt:
            with suppress(OSError):
                self._finish()
            raise
        self._finish()

    def _start_new_samples(self) -> None:
        for new in range(len(self.samples), len(self._batch.replies)):
            facts = self._batch.replies[new], self._info, self._conversation
            self.samples.append(ReplyPrinter(*facts, new, as_json=self._as_json))

    def _follow(self) -> None:
        ended = 0
        for number, step in self._batch:
            self._start_new_samples()
            sample = self.samples[number]
            sample.add(step)
            if sample.generation.reason:
                sample.finish(sample.generation.reason)
                ended += 1
            if not self._as_json:
                progress(Progress("Sampling", ended, self._count))

    def _finish(self) -> None:
        self._start_new_samples()
        for sample in self.samples:
            if not sample.finished:  # a server can end one with no last token
                sample.finish(sample.generation.reason or "cancelled")
        if self.samples and not self._as_json:
            answers = distinct_answers([sample.text for sample in self.samples])
            show(samples_lines(answers, [s.steps for s in self.samples], terminal_canvas()))


def report_endings(generations: Sequence[Generation], info: ModelInfo) -> None:
    widen = "Raise --context." if info.spec else "Give the server a larger one."
    which = "The reply" if len(generations) == 1 else "A reply"
    endings = {
        "length": f"{which} reached the token limit. Raise --max-tokens for more.",
        "window": f"{which} filled the context window, with no older turn left to drop. {widen}",
    }
    for generation in generations:
        stopped = f"{which} met a stop string. Leave out --stop."
        ending = endings.get(generation.reason or "", stopped)
        tools = generation.tools
        if tools and tools.choice.required and not generation.parts.tool_calls:
            raise GlasschatError(f"The required call is not whole. {ending}")
        if not generation.meets_constraint:
            kind = "regex" if generation.sampling.regex is not None else "JSON schema"
            raise GlasschatError(f"The output does not match the {kind}. {ending}")
    for reason, ending in endings.items():
        if any(generation.reason == reason for generation in generations):
            notice(ending)
