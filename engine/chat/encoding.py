"""From messages to token ids."""

import re
import secrets
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache, partial
from typing import Any, Literal, NamedTuple

from glasschat.engine.chat.disguise import Disguise
from glasschat.engine.chat.earlier_thoughts import marked_turn
from glasschat.engine.chat.marked_reply import MarkedReply, marked_reply
from glasschat.engine.chat.template import ChatTemplate
from glasschat.engine.chat.turns import (
    Turn,
    choose_call_format,
    choose_call_style,
    parse_tools,
    to_turn,
    with_calls_in_text,
)
from glasschat.engine.steps import Message, ends_in_begun_reply
from glasschat.engine.text.markers import choose_markers
from glasschat.engine.text.thoughts import OPENING
from glasschat.engine.text.tokenizer import Tokenizer
from glasschat.engine.tools.definitions import ToolChoice, read_tools
from glasschat.engine.tools.formats import CallFormat
from glasschat.engine.tools.use import ToolUse
from glasschat.weights.common.errors import CheckpointError, UsageError

type Encode = Callable[[Sequence[Message]], list[int]]


class _Reply(NamedTuple):
    """Where a generated reply stands in the rendered chat, and the ids that it keeps."""

    start: int
    stop: int
    ids: tuple[int, ...]


class ChatEncoder:
    def __init__(self, template: ChatTemplate, tokenizer: Tokenizer) -> None:
        self._template = template
        self._tokenizer = tokenizer
        self._disguise = Disguise(tokenizer)
        self._encode = lru_cache(maxsize=256)(self._disguise.encode)
        self._mark = f"{secrets.randbits(96):x}"
        self._markers = choose_markers(template.source, tokenizer.controls)

    @cached_property
    def call_format(self) -> CallFormat | None:
        def render(turns: list[Turn], offered: Any) -> str:
            return self._template.render(turns, tools=offered)

        return choose_call_format(self._template.source, render)

    def tool_use(self, tools: str, choice: ToolChoice) -> ToolUse:
        if self.call_format is None:
            raise UsageError(
                "This model's chat template has no way to call a tool that glasschat can read. "
                "Leave out the tools, or use a model that calls them."
            )
        offered = read_tools(parse_tools(tools))
        return ToolUse(self.call_format, offered, choice, self._markers.answer_opening)

    def think_for(self, wanted: bool | str, *, constrained: bool) -> bool:
        """For a caller that is owed it or a refusal. A string is one of OpenAI's efforts."""
        switch = self._markers.switch
        source = self._template.source
        think = wanted not in (False, "none")
        if self._markers.sign not in source:
            return think  # it does not think, whatever it is told
        if switch and isinstance(switch.on, str) and isinstance(wanted, str):
            if wanted not in (switch.off, switch.on):
                raise UsageError(f"This model's effort is {switch.off} or {switch.on}. Choose one.")
            think = wanted == switch.on
        if think and constrained:
            raise UsageError(
                "A constraint or a required call holds from the first token, which leaves no "
                "place for a thought. Ask for only one."
            )
        if not think and not any(name in source for name in self._markers.switches(think)):
            raise UsageError("This model's thinking has no switch. Leave that setting out.")
        return think

    def reply(self, messages: Sequence[Message], prompt_ids: Sequence[int]) -> MarkedReply | None:
        """How the thought is marked in the reply that follows these ids."""
        return marked_reply(self._markers, self._tokenizer, messages, prompt_ids)

    def encoder(
        self,
        messages: Sequence[Message],
        tools: str = "",
        think: bool | None = None,
        *,
        for_reply: bool = True,
        thoughtless: Literal["answer", "call"] | None = None,
        check: Callable[[str], None] | None = None,
    ) -> Encode:
        """A function that encodes these messages, or those of them that fit in the window.

        Its ids lead up to the model's next words if `for_reply`, or else end with the last message.
        With `thoughtless` they lead past the place of a thought, to an answer or to a tool call.
        `check` may refuse the rendered text before it is tokenized.
        """
        switches = self._markers.switches(think)
        begun = for_reply and ends_in_begun_reply(messages)

        def probe(turns: list[Turn], offered: Any) -> str:
            return self._template.render(turns, tools=offered, **switches)

        style = choose_call_style(messages, tools, probe, lambda: self.call_format)
        offered = self._disguise.hide(parse_tools(tools))
        render: Callable[..., str] = partial(self._template.render, tools=offered, **switches)
        if not for_reply:
            render = partial(render, add_generation_prompt=False)
        elif begun:
            render = partial(self._render_begun, render)
        elif thoughtless:
            render = partial(self._render_past_thought, render, thoughtless)

        def encode(kept: Sequence[Message]) -> list[int]:
            turns = [self._disguise.hide(to_turn(message, style)) for message in kept]
            turns = [with_calls_in_text(turn, style) for turn in turns]
            for number, message in enumerate(kept):
                goes_on = begun and number == len(kept) - 1
                turns[number] = marked_turn(
                    turns[number], self._markers, partial(self._spelled, message), begun=goes_on
                )
            rendered = render(turns)
            if check:
                check(rendered)
            return self._encode_turns(kept, turns, rendered, render)

        return encode

    def _render_past_thought(self, render: Callable[..., str], to: str, turns: list[Turn]) -> str:
        prompt = render(turns)
        in_thought = self._markers.opened_by(prompt)
        if to == "call" and not in_thought:
            return prompt
        return prompt + self._markers.to_answer(in_thought=in_thought)

    def _render_begun(self, render: Callable[..., str], turns: list[Turn]) -> str:
        """As transformers' `continue_final_message`, except that a thought is kept as written."""
        *earlier, last = turns
        text: str = last["content"]
        if "reasoning" in last:
            return self._render_up_to_last_text(render, turns)
        if not text:
            return render(earlier)
        markers = self._markers
        opens_thought = text.lstrip().startswith(markers.opening)
        if opens_thought and markers.apart:
            return markers.without_empty_thought(render(earlier)) + text
        continued = self._render_up_to_last_text(render, turns)
        if not opens_thought and markers.closing not in text:
            return continued
        # A template may drop a reply's thought, or put one of its own before it.
        before, found, _ = continued.rpartition(text.strip())
        if not opens_thought:
            return continued if found else render(earlier) + text
        opening = before if found else render(earlier)
        return markers.without_empty_thought(opening) + text.lstrip()

    def _render_up_to_last_text(self, render: Callable[..., str], turns: list[Turn]) -> str:
        *earlier, last = turns
        text = last["content"]
        end = f"{self._mark}end"
        turns = [*earlier, last | {"content": f"{text}{end} "}]
        before, found, after = render(turns, add_generation_prompt=False).rpartition(end)
        if not found:
            raise CheckpointError(
                "The model's chat template leaves out a last reply, so it cannot be continued. "
                "End the messages with a user's, or give a template with --chat-template."
            )
        template_trims = not after.startswith(" ")
        return before.rstrip() if template_trims else before

    def _encode_turns(
        self,
        messages: Sequence[Message],
        turns: list[Turn],
        rendered: str,
        render: Callable[[list[Turn]], str],
    ) -> list[int]:
        ids: list[int] = []
        cursor = 0
        for reply in self._find_replies(messages, turns, rendered, render):
            ids += self._encode(rendered[cursor : reply.start], follows_text=cursor > 0)
            ids += reply.ids
            cursor = reply.stop
        ids += self._encode(rendered[cursor:], follows_text=cursor > 0)
        if not ids:
            raise CheckpointError(
                "The model's chat template gave no text. Give another with --chat-template."
            )
        return ids

    def _find_replies(
        self,
        messages: Sequence[Message],
        turns: list[Turn],
        rendered: str,
        render: Callable[[list[Turn]], str],
    ) -> list[_Reply]:
        """The generated replies whose text the template left alone."""
        kept = {
            number: ids
            for number, message in enumerate(messages)
            if (ids := self._own_ids(message)) and self._spell(ids, turns[number]["content"])
        }
        if not kept:
            return []
        marked = [
            turn | {"content": f"{self._mark}r{number}r"} if number in kept else turn
            for number, turn in enumerate(turns)
        ]
        parts = re.split(rf"{self._mark}r(\d+)r", render(marked))
        found = []
        cursor = 0
        for before, number in zip(parts[::2], map(int, parts[1::2]), strict=False):
            text = turns[number]["content"]
            ids = kept[number]
            if (start := rendered.find(before + text, cursor)) < 0:
                continue
            start += len(before)
            cursor = start + len(text)
            spelled = self._tokenizer.decode(ids)
            # The ids may begin with what the template writes before the text: a marker, or the
            # space that SentencePiece's first token brings.
            if rendered.endswith(spelled, start - len(before), cursor):
                found.append(_Reply(cursor - len(spelled), cursor, ids))
            elif spelled == f" {text}":
                found.append(_Reply(start, cursor, ids))
        return found

    def _own_ids(self, message: Message) -> tuple[int, ...]:
        ids = tuple(message.ids)
        if ids and ids[-1] in self._tokenizer.end_ids:  # the template writes a turn's end itself
            ids = ids[:-1]
        return ids if ids and max(ids) < self._tokenizer.size else ()

    def _spelled(self, message: Message) -> str:
        return self._tokenizer.decode(self._own_ids(message))

    def _spell(self, ids: Sequence[int], text: str | None) -> bool:
        """Whether the ids are those of that text, but for what a template writes before it."""
        if not text:
            return False
        spelled = self._tokenizer.decode(ids)
        if self._tokenizer.adds_space and spelled == f" {text}":
            return True
        if text.endswith(spelled):
            lead = text.removesuffix(spelled)
            return not lead or lead.rstrip() == OPENING
        return spelled == self._markers.answer_opening + text
