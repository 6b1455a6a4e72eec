"""The bodies of requests, and the orders that they stand for. No field passes unread."""

import json
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic_core import from_json

from glasschat.engine.api import Model
from glasschat.engine.generation.context import WindowExceededError
from glasschat.engine.sampling.settings import SETTINGS, Sampling, with_preset
from glasschat.engine.serving.jobs import Order
from glasschat.engine.steps import Message, Prompt, with_tools
from glasschat.engine.text.files import decode
from glasschat.engine.text.messages import to_messages
from glasschat.engine.tools.definitions import ToolChoice
from glasschat.tui.server.errors import ApiError, invalid
from glasschat.tui.settings import layered

MOST_SAMPLES = 128
MOST_CHOICES = 512  # prompts times samples
MOST_MESSAGES = 10_000
MOST_PARTS = 20_000  # parts of content and tool calls, in all messages
MOST_SCHEMA_CHARACTERS = 1 << 20
MOST_TOOLS = 512
MOST_CANDIDATES = 20
MOST_STOPS = 64
MOST_NAMED_TOKENS = 4096  # in logit_bias, and in ban
COMPLETION_TOKENS = 16  # OpenAI's default. A chat's reply has none but the window
# These say who asks, or how to bill and cache, and change no reply.
WITHOUT_EFFECT = {
    "user",
    "metadata",
    "store",
    "service_tier",
    "safety_identifier",
    "prediction",
    "cache_prompt",
    "prompt_cache_key",
    "prompt_cache_options",
    "prompt_cache_retention",
}
OWN_SETTINGS = {"preset", *SETTINGS} - {"top"}

type Short = Annotated[str, Field(max_length=1000)]
type Candidates = Annotated[int, Field(ge=0, le=MOST_CANDIDATES)]


class _Fields(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")


class StreamOptions(_Fields):
    include_usage: bool | None = None
    include_obfuscation: bool | None = None


class NamedSchema(_Fields):
    name: str | None = None
    description: str | None = None
    strict: bool | None = None  # every schema is held to
    content: dict[str, Any] = Field(alias="schema")


class ResponseFormat(_Fields):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: NamedSchema | None = None

    def settings(self) -> dict[str, Any]:
        if (self.type == "json_schema") != (self.json_schema is not None):
            raise invalid("response_format", "Give a json_schema with that type, and no other.")
        if self.json_schema:
            return {"json_schema": self.json_schema.content}
        return {"json_schema": {"type": "object"}} if self.type == "json_object" else {}


class Body(BaseModel):
    """What both endpoints take. `Sampling` checks the settings that are not listed."""

    model_config = ConfigDict(strict=True, extra="allow")

    model: str | None = None
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    n: int = Field(1, ge=1, le=MOST_SAMPLES)
    seed: int | None = None
    stop: Short | Annotated[list[Short], Field(max_length=MOST_STOPS)] | None = None
    logit_bias: Annotated[dict[Short, float], Field(max_length=MOST_NAMED_TOKENS)] | None = None
    ban: Annotated[list[Short | int], Field(max_length=MOST_NAMED_TOKENS)] | None = None
    repetition_penalty: float | None = None
    response_format: ResponseFormat = ResponseFormat(type="text")

    @classmethod
    def parse(cls, data: bytes) -> Self:
        try:
            fields = from_json(decode(data, "The request"), allow_inf_nan=False)
        except ValueError as error:
            message = f"The body cannot be read as JSON ({error}). Correct it."
            raise ApiError(400, "invalid_json", message) from None
        if not isinstance(fields, dict):
            raise invalid(None, "The body must be a JSON object. Correct it.")
        try:
            body = cls.model_validate({k: v for k, v in fields.items() if v is not None})
        except ValidationError as error:
            first = error.errors(include_url=False, include_input=False)[0]
            path = ".".join(part for part in map(str, first["loc"]) if part.isidentifier())
            raise invalid(
                str(first["loc"][0]), f"{path:.80}: {first['msg']}. Correct it."
            ) from None
        for name in (body.model_extra or {}).keys() - OWN_SETTINGS - WITHOUT_EFFECT:
            message = f"The field {name!r:.60} is not supported. Leave it out."
            raise ApiError(400, "unsupported_parameter", message, name[:60])
        return body

    @property
    def candidates(self) -> int | None:
        """How many to list beside each token. None where no probabilities are asked for."""
        raise NotImplementedError

    def order(self, model: Model, defaults: Mapping[str, Any]) -> tuple[Order, dict[str, Any]]:
        """With the changes to the model's own sampling. It may be called beside the engine."""
        raise NotImplementedError

    def _settings(self) -> dict[str, Any]:
        extra = self.model_extra or {}
        settings = {name: extra[name] for name in extra.keys() & OWN_SETTINGS}
        if settings.get("top_k") == -1:  # vLLM's way to keep all
            settings["top_k"] = 0
        if self.seed is not None:
            settings["seed"] = self.seed % 2**63 if self.seed < 0 else self.seed
        if self.stop is not None:
            stops = [self.stop] if isinstance(self.stop, str) else self.stop
            settings["stop"] = list(filter(None, stops))
        if self.logit_bias is not None:
            biases = self.logit_bias.items()
            settings["logit_bias"] = [f"{'#' if k.isdecimal() else ''}{k}={v}" for k, v in biases]
        if self.ban is not None:
            settings["ban"] = self.ban
        if self.repetition_penalty is not None:
            _set_once(settings, "repeat_penalty", self.repetition_penalty)
        for name, value in self.response_format.settings().items():
            _set_once(settings, name, value)
        return with_preset(settings)

    def _sampling(self, model: Model, changes: Mapping[str, Any]) -> Sampling:
        sampling = model.info.sampling.with_changes({**changes, "top": self.candidates or 0})
        if len(sampling.json_schema or "") > MOST_SCHEMA_CHARACTERS:
            raise invalid("json_schema", "The schema is larger than 1 MB. Simplify it.")
        return sampling.seeded()


def _set_once(settings: dict[str, Any], name: str, value: Any) -> None:
    if settings.setdefault(name, value) != value:
        raise invalid(name, f"Two fields give {name} different values. Keep one.")


def _limit_parts(count: int) -> None:
    if count > MOST_PARTS:
        raise invalid("messages", f"There are over {MOST_PARTS:,} parts and calls. Send fewer.")


class FunctionName(_Fields):
    name: str


class NamedTool(_Fields):
    type: Literal["function"]
    function: FunctionName


class ToolSubset(_Fields):
    mode: Literal["auto", "required"]
    tools: Annotated[list[NamedTool], Field(min_length=1)]


class AllowedTools(_Fields):
    type: Literal["allowed_tools"]
    allowed_tools: ToolSubset


class TemplateSwitches(_Fields):
    enable_thinking: bool | None = None


class ChatBody(Body):
    messages: Annotated[list[dict[str, Any]], Field(min_length=1, max_length=MOST_MESSAGES)]
    max_completion_tokens: int | None = None
    logprobs: bool = False
    top_logprobs: Candidates = 0
    tools: Annotated[list[dict[str, Any]], Field(max_length=MOST_TOOLS)] = []
    tool_choice: Literal["none", "auto", "required"] | NamedTool | AllowedTools = "auto"
    parallel_tool_calls: bool = True
    reasoning_effort: Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"] | None = (
        None
    )
    think: bool | None = None
    chat_template_kwargs: TemplateSwitches = TemplateSwitches()
    continue_final_message: bool = False
    add_generation_prompt: bool | None = None
    modalities: list[Literal["text"]] = []
    verbosity: Literal["medium"] = "medium"

    @property
    def candidates(self) -> int | None:
        return self.top_logprobs if self.logprobs else None

    def order(self, model: Model, defaults: Mapping[str, Any]) -> tuple[Order, dict[str, Any]]:
        if self.top_logprobs and not self.logprobs:
            raise invalid("top_logprobs", "top_logprobs needs logprobs. Set that to true.")
        settings = self._settings()
        if self.max_completion_tokens is not None:
            _set_once(settings, "max_tokens", self.max_completion_tokens)
        changes = layered({"max_tokens": model.info.context}, defaults, settings)
        choice = self._tool_choice()
        constrained = self._sampling(model, changes).constrained or bool(choice and choice.required)
        for wanted in (
            self.reasoning_effort,
            self.think,
            self.chat_template_kwargs.enable_thinking,
        ):
            if wanted is not None:
                think = model.prompter.chat.think_for(wanted, constrained=constrained)
                _set_once(settings, "think", think)
                changes["think"] = think
        messages = self._messages(offers_tools=choice is not None)
        return Order([messages], self._sampling(model, changes), self.n, choice), changes

    def _tool_choice(self) -> ToolChoice | None:
        wanted = self.tool_choice
        if wanted == "none" or (wanted == "auto" and not self.tools):
            return None
        if isinstance(wanted, NamedTool):
            return ToolChoice(required=True, only=(wanted.function.name,), parallel=False)
        if isinstance(wanted, AllowedTools):
            names = tuple(tool.function.name for tool in wanted.allowed_tools.tools)
            required = wanted.allowed_tools.mode == "required"
            return ToolChoice(required, names, self.parallel_tool_calls)
        return ToolChoice(wanted == "required", parallel=self.parallel_tool_calls)

    def _messages(self, *, offers_tools: bool) -> list[Message]:
        continues = self.continue_final_message
        if self.add_generation_prompt is continues:
            message = "add_generation_prompt must be the opposite of continue_final_message."
            raise invalid("add_generation_prompt", f"{message} Leave it out.")
        lists = (value for m in self.messages for value in m.values() if isinstance(value, list))
        _limit_parts(sum(map(len, lists)))
        messages = [m._replace(finished=True) for m in to_messages(self.messages, "the request")]
        _limit_parts(sum(len(message.tool_calls) for message in messages))  # some come as text
        if any(message.tools for message in messages):
            raise invalid("messages", "A message has tools. Give them beside the messages.")
        if continues:
            if messages[-1].role != "assistant" or messages[-1].tool_calls:
                raise invalid("messages", "Only an assistant's text can be continued. End in one.")
            messages[-1] = messages[-1]._replace(finished=False)
        if offers_tools and self.tools:
            return with_tools(messages, json.dumps(self.tools, ensure_ascii=False))
        return messages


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
