"""The body of a request to /v1/chat/completions."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import Field

from glasschat.engine.api import Model
from glasschat.engine.serving.jobs import Order
from glasschat.engine.steps import Message, with_tools
from glasschat.engine.text.messages import to_messages
from glasschat.engine.tools.definitions import ToolChoice
from glasschat.tui.server.bodies.common import Body, Candidates, Fields, set_once
from glasschat.tui.server.errors import invalid
from glasschat.tui.settings import layered

MOST_MESSAGES = 10_000
MOST_PARTS = 20_000  # parts of content and tool calls, in all messages
MOST_TOOLS = 512

type Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]


def _limit_parts(count: int) -> None:
    if count > MOST_PARTS:
        raise invalid("messages", f"There are over {MOST_PARTS:,} parts and calls. Send fewer.")


class FunctionName(Fields):
    name: str


class NamedTool(Fields):
    type: Literal["function"]
    function: FunctionName


class ToolSubset(Fields):
    mode: Literal["auto", "required"]
    tools: Annotated[list[NamedTool], Field(min_length=1)]


class AllowedTools(Fields):
    type: Literal["allowed_tools"]
    allowed_tools: ToolSubset


class TemplateSwitches(Fields):
    enable_thinking: bool | None = None


class ChatBody(Body):
    messages: Annotated[list[dict[str, Any]], Field(min_length=1, max_length=MOST_MESSAGES)]
    max_completion_tokens: int | None = None
    logprobs: bool = False
    top_logprobs: Candidates = 0
    tools: Annotated[list[dict[str, Any]], Field(max_length=MOST_TOOLS)] | None = None
    tool_choice: Literal["none", "auto", "required"] | NamedTool | AllowedTools = "auto"
    parallel_tool_calls: bool = True
    reasoning_effort: Effort | None = None
    think: bool | None = None
    chat_template_kwargs: TemplateSwitches = TemplateSwitches()
    continue_final_message: bool = False
    add_generation_prompt: bool | None = None
    modalities: list[Literal["text"]] | None = None
    verbosity: Literal["medium"] = "medium"

    @property
    def candidates(self) -> int | None:
        return self.top_logprobs if self.logprobs else None

    def order(self, model: Model, defaults: Mapping[str, Any]) -> tuple[Order, dict[str, Any]]:
        if self.top_logprobs and not self.logprobs:
            raise invalid("top_logprobs", "top_logprobs needs logprobs. Set that to true.")
        settings = self._settings()
        if self.max_completion_tokens is not None:
            set_once(settings, "max_tokens", self.max_completion_tokens)
        changes = layered({"max_tokens": model.info.context}, defaults, settings)
        choice = self._tool_choice()
        sampling = self._sampling(model, changes)
        constrained = sampling.constrained or bool(choice and choice.required)
        for wanted in (
            self.reasoning_effort,
            self.think,
            self.chat_template_kwargs.enable_thinking,
        ):
            if wanted is not None:
                think = model.prompter.chat.think_for(wanted, constrained=constrained)
                set_once(settings, "think", think)
                changes["think"] = think
                sampling = replace(sampling, think=think)
        messages = self._messages(offers_tools=choice is not None)
        return Order([messages], sampling, self.n, choice), changes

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
