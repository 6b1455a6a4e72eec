"""An exchange in the objects of OpenAI's API: whole, or a chunk for each event."""

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from typing import Any

from glasschat.engine.serving.jobs import Started, Written
from glasschat.engine.steps import Candidate, Message, Step
from glasschat.tui.server.bodies.common import Body
from glasschat.tui.server.bodies.completion import CompletionBody
from glasschat.tui.server.exchange import Exchange

type Fields = dict[str, Any]


class Writer(ABC):
    prefix: str
    whole_object: str
    chunk_object: str

    def __init__(self, exchange: Exchange, body: Body, model: str) -> None:
        self._exchange = exchange
        self._candidates = body.candidates
        self._with_usage = bool(body.stream_options.include_usage)
        self._model = model

    def whole(self) -> Fields:
        choices = [
            self._choice(index, self._whole_choice(index), choice.finish_reason)
            for index, choice in enumerate(self._exchange.choices)
        ]
        return self._envelope(self.whole_object, choices) | {"usage": self._usage()}

    def chunk(self, event: Started | Written) -> Fields:
        if isinstance(event, Started):
            choice = self._choice(event.choice, self._opening(event.choice), None)
        else:
            reason = self._exchange.choices[event.choice].finish_reason
            choice = self._choice(event.choice, self._addition(event), reason)
        usage = {"usage": None} if self._with_usage else {}
        return self._envelope(self.chunk_object, [choice]) | usage

    def last_chunks(self) -> list[Fields]:
        usage = self._envelope(self.chunk_object, []) | {"usage": self._usage()}
        return [usage] if self._with_usage else []

    def _envelope(self, kind: str, choices: list[Fields]) -> Fields:
        exchange = self._exchange
        return {
            "id": f"{self.prefix}-{exchange.id}",
            "object": kind,
            "created": exchange.created,
            "model": self._model,
            "choices": choices,
        }

    def _choice(self, index: int, fields: Fields, finish_reason: str | None) -> Fields:
        return {"index": index, "logprobs": None, **fields, "finish_reason": finish_reason}

    def _usage(self) -> Fields:
        exchange = self._exchange
        return {
            "prompt_tokens": exchange.prompt_tokens,
            "completion_tokens": exchange.completion_tokens,
            "total_tokens": exchange.prompt_tokens + exchange.completion_tokens,
            "prompt_tokens_details": {"cached_tokens": exchange.cached_tokens},
        }

    @abstractmethod
    def _whole_choice(self, index: int) -> Fields: ...

    @abstractmethod
    def _opening(self, index: int) -> Fields: ...

    @abstractmethod
    def _addition(self, event: Written) -> Fields: ...


def _entry(candidate: Candidate) -> Fields:
    return {
        "id": candidate.id,
        "token": candidate.text,
        "bytes": list(candidate.piece),
        "logprob": candidate.logprob,
    }


class ChatWriter(Writer):
    prefix = "chatcmpl"
    whole_object = "chat.completion"
    chunk_object = "chat.completion.chunk"

    def _whole_choice(self, index: int) -> Fields:
        choice = self._exchange.choices[index]
        message = Message(
            "assistant", choice.content, reasoning=choice.reasoning, tool_calls=choice.tool_calls
        ).as_dict()
        if choice.tool_calls and not choice.content:
            message["content"] = None
        return {"message": message | {"refusal": None}, "logprobs": self._logprobs(choice.steps)}

    def _opening(self, index: int) -> Fields:
        return {"delta": {"role": "assistant", "content": ""}}

    def _addition(self, event: Written) -> Fields:
        calls = self._exchange.choices[event.choice].tool_calls if event.parts.tool_calls else ()
        listed = Message("assistant", "", tool_calls=calls).as_dict().get("tool_calls", ())
        delta = {
            "reasoning_content": event.parts.reasoning,
            "content": event.parts.content,
            "tool_calls": [{"index": number, **call} for number, call in enumerate(listed)],
        }
        return {
            "delta": {name: value for name, value in delta.items() if value},
            "logprobs": self._logprobs([event.step] if event.step else []),
        }

    def _logprobs(self, steps: Sequence[Step]) -> Fields | None:
        if self._candidates is None:
            return None
        content = [
            _entry(step.chosen) | {"top_logprobs": list(map(_entry, step.top[: self._candidates]))}
            for step in steps
        ]
        return {"content": content, "refusal": None}


class CompletionWriter(Writer):
    prefix = "cmpl"
    whole_object = chunk_object = "text_completion"

    def __init__(self, exchange: Exchange, body: CompletionBody, model: str) -> None:
        super().__init__(exchange, body, model)
        self._echo = body.echo
        self._offsets: Counter[int] = Counter()  # where each choice's next token begins

    def _whole_choice(self, index: int) -> Fields:
        choice = self._exchange.choices[index]
        opening = self._opening(index)
        written = self._logprobs(index, choice.steps)
        if written and opening["logprobs"]:
            written = {name: opening["logprobs"][name] + more for name, more in written.items()}
        return {"text": opening["text"] + choice.content, "logprobs": written}

    def _opening(self, index: int) -> Fields:
        prompt = self._exchange.prompt_of(index).text
        scores = self._exchange.choices[index].scores
        logprobs = self._logprobs(index, scores) if scores else None
        self._offsets[index] = len(prompt)  # OpenAI counts the prompt, echoed or not
        return {"text": prompt if self._echo else "", "logprobs": logprobs}

    def _addition(self, event: Written) -> Fields:
        steps = [event.step] if event.step else []
        return {"text": event.parts.content, "logprobs": self._logprobs(event.choice, steps)}

    def _logprobs(self, index: int, steps: Sequence[Step]) -> Fields | None:
        if self._candidates is None:
            return None
        offsets = []
        for step in steps:
            offsets.append(self._offsets[index])
            self._offsets[index] += len(step.text)
        return {
            "tokens": [step.chosen.text for step in steps],
            "token_logprobs": [None if math.isnan(s.logprob) else s.logprob for s in steps],
            "top_logprobs": [self._favourites(step) for step in steps],
            "text_offset": offsets,
        }

    def _favourites(self, step: Step) -> dict[str, float] | None:
        """With the token itself. Nothing came before a prompt's first, so that has none."""
        if math.isnan(step.logprob):
            return None
        favourites: dict[str, float] = {}
        for candidate in (*step.top[: self._candidates], step.chosen):
            favourites.setdefault(candidate.text, candidate.logprob)  # two may be spelled alike
        return favourites
