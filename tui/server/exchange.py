"""One request as it goes on: all that has come of it so far."""

import secrets
import time
from dataclasses import dataclass, field
from typing import Any

from glasschat.engine.serving.jobs import Accepted, Order, ReadPrompt, Started, Written
from glasschat.engine.steps import FINISHED, Reason, Step, ToolCall


@dataclass
class ChoiceSoFar:
    scores: list[Step] = field(default_factory=list)  # of its prompt
    steps: list[Step] = field(default_factory=list)
    reasoning: str = ""
    content: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    reason: Reason | None = None

    @property
    def finish_reason(self) -> str | None:
        if self.reason in FINISHED:
            return "tool_calls" if self.tool_calls else "stop"
        return self.reason and "length"


class Exchange:
    def __init__(self, kind: str) -> None:
        self.kind = kind
        self.id = secrets.token_hex(12)
        self.created = int(time.time())
        self.began = time.monotonic()
        self.first_token: float | None = None
        self.order: Order | None = None
        self.settings: dict[str, Any] = {}  # the changes to the model's own sampling
        self.prompts: list[ReadPrompt] = []
        self.choices: list[ChoiceSoFar] = []
        self.cached_tokens = 0
        self.completion_tokens = 0
        self.open_choices = 0
        self.outcome = "left"  # unless it ends otherwise. It never quotes the request

    @property
    def prompt_tokens(self) -> int:
        return sum(prompt.tokens for prompt in self.prompts)

    def prompt_of(self, choice: int) -> ReadPrompt:
        return self.prompts[choice * len(self.prompts) // len(self.choices)]

    def add(self, event: Accepted | Started | Written) -> None:
        assert self.order is not None
        if isinstance(event, Accepted):
            self.prompts = list(event.prompts)
            self.choices = [ChoiceSoFar() for _ in range(self.order.choices)]
            self.open_choices = self.order.choices
        elif isinstance(event, Started):
            self.choices[event.choice].scores = list(event.scores)
            self.first_token = self.first_token or time.monotonic()
            if event.choice % self.order.samples == 0:
                self.cached_tokens += event.cached_tokens
        else:
            self._add_written(event, self.choices[event.choice])

    def _add_written(self, event: Written, choice: ChoiceSoFar) -> None:
        if event.step:
            choice.steps.append(event.step)
            self.completion_tokens += 1
        choice.reasoning += event.parts.reasoning
        choice.content += event.parts.content
        # Mistral's templates take only nine letters or digits as an id.
        calls = event.parts.tool_calls
        choice.tool_calls += tuple(call._replace(id=secrets.token_hex(5)[:9]) for call in calls)
        choice.reason = event.reason
        if event.reason:
            self.open_choices -= 1
        if not self.open_choices:
            self.outcome = ", ".join(sorted({each.finish_reason or "" for each in self.choices}))
