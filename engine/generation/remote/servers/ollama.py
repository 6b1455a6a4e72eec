"""ollama, through its own API.

Its copy of OpenAI's API drops top-k, min-p and the repeat penalty, and cuts a long chat without a
word. Its own takes them, and can be told to refuse what does not fit.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from glasschat.engine.generation.remote.chunks import Chunk, Finish, read_entries
from glasschat.engine.generation.remote.connection import Connection
from glasschat.engine.generation.remote.servers.base import (
    CannotContinueError,
    Query,
    Server,
    greeting,
    tool_call_text,
)
from glasschat.engine.generation.remote.servers.openai import OpenAiServer, with_reasoning_field
from glasschat.engine.steps import Message, ends_in_begun_reply
from glasschat.engine.text import thoughts
from glasschat.weights.common.errors import UsageError

FIRST_WITH_ODDS = (0, 12, 11)
FIRST_WITH_PENALTIES = (0, 30, 0)  # before it, the engine that ran most models had none
PENALTIES = ("repeat_penalty", "presence_penalty", "frequency_penalty")
OPTIONS = ("temperature", "top_k", "top_p", "min_p", "seed", *PENALTIES)


def open_ollama(
    connection: Connection, card: Mapping[str, Any], context: int | None
) -> Server | None:
    """None if the server is not ollama, whose every model has a tag."""
    stated = ""
    if ":" in card["id"]:
        stated = str(connection.probe(f"{connection.root}/api/version").get("version", ""))
    version = tuple(int(number) for number in re.findall(r"\d+", stated)[:3])
    if version >= FIRST_WITH_ODDS:
        description = connection.probe(f"{connection.root}/api/show", {"model": card["id"]})
        if description:
            return OllamaServer(connection, card, context, version, description)
    if version or card.get("owned_by") == "library":
        return OllamaAsOpenAi(connection, card)
    return None


class OllamaAsOpenAi(OpenAiServer):
    """An old ollama, or one behind a gateway that passes on /v1 alone."""

    ignored = ("top_k", "min_p", "repeat_penalty", "think")
    notices = (
        "Only the /v1 API of this ollama can be used. It ignores top-k, min-p, repeat-penalty and "
        "think, and cuts a long chat without saying so: give its window as --context.",
    )
    answers_a_reply = False

    def message(self, message: Message) -> dict[str, Any]:
        return with_reasoning_field(message)


class OllamaServer(Server):
    end_token_is_blank = True
    answers_a_reply = False

    def __init__(
        self,
        connection: Connection,
        card: Mapping[str, Any],
        context: int | None,
        version: tuple[int, ...],
        description: Mapping[str, Any],
    ) -> None:
        super().__init__(connection, card)
        self._api = f"{connection.root}/api"
        self._sizing = {"num_ctx": context} if context else {}
        self._thinks = "thinking" in description.get("capabilities", ())
        if version < FIRST_WITH_PENALTIES:
            self.ignored = PENALTIES
        self._renders = self._completes_text = False
        if not description.get("remote_host"):  # a cloud model is only passed on
            self._examine(description)

    def _examine(self, description: Mapping[str, Any]) -> None:
        """Rendering a prompt loads the model, and only then is its window known."""
        answer = self.connection.ask(f"{self._api}/chat", self._render_request(greeting()))
        prompt = answer.get("_debug_info", {}).get("rendered_template", "")
        self._renders = bool(prompt)
        # Thoughts that are marked in another way need the chat endpoint's parser.
        plain = not self._thinks or thoughts.OPENING in prompt + description.get("template", "")
        # A built-in renderer may write a first token, which a raw prompt would be given again.
        built_in = re.search("^RENDERER ", description.get("modelfile", ""), re.MULTILINE)
        self._completes_text = (
            self._renders and plain and (not built_in or prompt.startswith("<|im_start|>"))
        )
        if self._renders and self._thinks and self._render(greeting(think=False)) == prompt:
            self.ignored += ("think",)
        for running in self.connection.probe(f"{self._api}/ps").get("models") or ():
            if running["name"] == self.model:
                self.window = int(running.get("context_length", 0))

    def stream(self, query: Query) -> Iterator[Chunk]:
        if query.sampling.think and not self._thinks:
            raise UsageError(f"ollama says that {self.model} cannot think. Leave think unset.")
        request = self._request(query) | {"logprobs": True, "top_logprobs": query.candidates}
        if self._completes_text:
            endpoint = "generate"
            # With think off, a thought is left in the text, with all of its tokens' odds.
            request |= {"prompt": self._prompt(query), "raw": True, "think": False}
        else:
            endpoint = "chat"
            request |= self._conversation(query, self._checked_chat(query))
        for event in self.connection.events(f"{self._api}/{endpoint}", request):
            message = event.get("message", {})
            calls = (call["function"] for call in message.get("tool_calls") or ())
            text = event.get("response") or message.get("content") or ""
            text += "".join(tool_call_text(c["name"], json.dumps(c["arguments"])) for c in calls)
            entries = read_entries(event.get("logprobs"))
            yield Chunk(text, message.get("thinking", ""), entries, _finish_of(event, query))

    def _prompt(self, query: Query) -> str:
        prompt = self._render(query)
        if ends_in_begun_reply(query.messages):
            begun = query.messages[-1]
            if not prompt.endswith(begun.content):  # many templates close the turn
                prompt = self._render(query._replace(messages=query.messages[:-1]))
                prompt += thoughts.text_after(prompt, thoughts.with_thought_inside(begun))
        return prompt + thoughts.text_after(prompt, query.written)

    def _checked_chat(self, query: Query) -> Sequence[Message]:
        messages = query.as_chat()
        if ends_in_begun_reply(messages):
            if thoughts.is_in_thought(query.written):
                raise CannotContinueError("inside a thought")
            prompt = self._render(query._replace(messages=messages)) if self._renders else ""
            if not prompt.endswith(messages[-1].content or "\0"):
                raise CannotContinueError("this point of a reply")
        return messages

    def _render(self, query: Query) -> str:
        answer = self.connection.ask(f"{self._api}/chat", self._render_request(query))
        return str(answer["_debug_info"]["rendered_template"])

    def _render_request(self, query: Query) -> dict[str, Any]:
        request = self._request(query) | self._conversation(query, query.messages)
        return request | {"_debug_render_only": True, "stream": False}

    def _request(self, query: Query) -> dict[str, Any]:
        options = {name: getattr(query.sampling, name) for name in OPTIONS}
        options["num_predict"] = query.sampling.max_tokens
        uncut = {"truncate": False, "shift": False}
        return {"model": self.model, "options": options | self._sizing} | uncut

    def _conversation(self, query: Query, messages: Sequence[Message]) -> dict[str, Any]:
        fields: dict[str, Any] = {"messages": [_message(m, messages) for m in messages]}
        if query.sampling.think is not None:
            fields["think"] = query.sampling.think
        return fields | query.offered_tools


def _message(message: Message, chat: Sequence[Message]) -> dict[str, Any]:
    fields: dict[str, Any] = {"role": message.role, "content": message.content}
    if message.reasoning:
        fields["thinking"] = message.reasoning
    if message.tool_calls:
        fields["tool_calls"] = [
            {"id": call.id, "function": {"name": call.name, "arguments": _object(call.arguments)}}
            for call in message.tool_calls
        ]
    if message.role == "tool":
        calls = (call for earlier in chat for call in earlier.tool_calls)
        answered = (call.name for call in calls if call.id == message.tool_call_id)
        fields["tool_name"] = message.name or next(answered, "")
        fields["tool_call_id"] = message.tool_call_id
    return fields


def _object(arguments: str) -> Any:
    try:
        return json.loads(arguments or "{}")
    except ValueError:
        raise UsageError("A tool call's arguments are not JSON. Correct the messages.") from None


def _finish_of(event: Mapping[str, Any], query: Query) -> Finish | None:
    if not event.get("done"):
        return None
    if event.get("done_reason") != "length":
        return "stop"
    limit = query.sampling.max_tokens
    return "window" if event.get("eval_count", limit) < limit else "length"
