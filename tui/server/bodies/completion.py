"""The body of a request to /v1/completions."""

from collections.abc import Mapping
from typing import Any, Literal

from glasschat.engine.api import Model
from glasschat.engine.generation.context import WindowExceededError
from glasschat.engine.serving.jobs import Order
from glasschat.engine.steps import Prompt
from glasschat.tui.server.bodies.common import Body, Candidates
from glasschat.tui.server.errors import invalid
from glasschat.tui.settings import layered

MOST_CHOICES = 512  # prompts times samples
COMPLETION_TOKENS = 16  # OpenAI's default. A chat's reply has none but the window


class CompletionBody(Body):
    # Checked by hand: a union would report a long list's every item, once for each of its kinds.
    prompt: Any
    max_tokens: int | None = None
    logprobs: Candidates | None = None
    echo: bool = False
    best_of: int | None = None
    suffix: Literal[""] = ""

    @property
    def candidates(self) -> int | None:
        return self.logprobs

    def order(self, model: Model, defaults: Mapping[str, Any]) -> tuple[Order, dict[str, Any]]:
        if self.best_of not in (None, self.n):
            raise invalid("best_of", "best_of is not supported. Ask for n, and choose by logprobs.")
        prompts = self._prompts()
        if len(prompts) * self.n > MOST_CHOICES:
            raise invalid("prompt", f"A request has at most {MOST_CHOICES} choices. Split it.")
        longest = max((len(prompt) for prompt in prompts if isinstance(prompt, list)), default=0)
        if longest >= model.info.context:  # the engine would check millions of ids first
            raise WindowExceededError(longest, model.info.context)
        limit = {"max_tokens": self.max_tokens} if self.max_tokens else {}
        changes = layered({"max_tokens": COMPLETION_TOKENS}, defaults, self._settings(), limit)
        scores = self.echo and self.logprobs is not None
        sampling = self._sampling(model, changes)
        return Order(prompts, sampling, self.n, None, scores, self.max_tokens != 0), changes

    def _prompts(self) -> list[Prompt | list[int]]:
        def is_prompt(value: Any) -> bool:
            if isinstance(value, list):
                return bool(value) and all(type(token) is int for token in value)
            return isinstance(value, str)

        if is_prompt(self.prompt):
            return [self.prompt]
        if isinstance(self.prompt, list) and self.prompt and all(map(is_prompt, self.prompt)):
            return self.prompt
        raise invalid("prompt", "A prompt is text or token ids. Give one, or a list of them.")
