"""From a prompt to what the model reads, and to how its reply is to be read."""

from collections.abc import Sequence
from typing import Literal

from glasschat.engine.chat.encoding import ChatEncoder
from glasschat.engine.chat.template import ChatTemplate
from glasschat.engine.generation.context import (
    ChatContext,
    Context,
    FixedWindow,
    PromptTooLongError,
    RawContext,
    Window,
    WindowExceededError,
)
from glasschat.engine.options import ModelInfo
from glasschat.engine.prefixes import common_prefix
from glasschat.engine.sampling.settings import Sampling
from glasschat.engine.steps import Message, Prompt, check_prompt, ends_in_begun_reply, offered_tools
from glasschat.engine.text.marker_stream import Section, section_after
from glasschat.engine.text.prompts import TokenIds
from glasschat.engine.text.tokenizer import Tokenizer
from glasschat.engine.tools.definitions import ToolChoice
from glasschat.engine.tools.use import ToolUse
from glasschat.weights.common.errors import UsageError
from glasschat.weights.contents import TextSetup


def opens_turn(prompt: Prompt | TokenIds) -> bool:
    """Whether the model's next token is the first of a message."""
    if isinstance(prompt, str | TokenIds):
        return False
    return not (ends_in_begun_reply(prompt) and prompt[-1].content)


def first_section(prompt: Prompt | TokenIds, sampling: Sampling) -> Section:
    """Where a reply's text begins."""
    if isinstance(prompt, str | TokenIds) or sampling.constrained:
        return Section.ANSWER
    return Section.START if opens_turn(prompt) else section_after(prompt[-1].content)


class Prompter:
    """Turns a text, ids or messages into the ids that a decoder reads, within its window."""

    def __init__(
        self, info: ModelInfo, text: TextSetup, tokenizer: Tokenizer, *, special: bool
    ) -> None:
        self._name = info.name
        self._window = info.context
        self._tokenizer = tokenizer
        self._special = special
        self._chat = None
        if text.chat_template:
            template = ChatTemplate(text.chat_template, text.special_tokens)
            self._chat = ChatEncoder(template, tokenizer)

    @property
    def chat(self) -> ChatEncoder:
        if self._chat is None:
            raise UsageError(
                f"{self._name} has no chat template. Give plain text, or a template with "
                "--chat-template."
            )
        return self._chat

    def document(self, text: str) -> list[int]:
        check_prompt(text)
        if not (ids := self._tokenizer.document(text, controls=self._special)):
            raise UsageError("This model's vocabulary has no token for that text. Give another.")
        return ids

    def context(
        self,
        prompt: Prompt | TokenIds,
        sampling: Sampling,
        tools: ToolUse | None = None,
        *,
        whole: bool = False,
    ) -> Context:
        """`whole` says that nothing will be dropped from it."""
        if whole and isinstance(prompt, str):
            check_prompt(prompt)
            self._refuse_far_beyond_window(prompt)
        if isinstance(prompt, str | TokenIds):
            ids = self.document(prompt) if isinstance(prompt, str) else prompt
            kept = common_prefix(self._tokenizer.opening, ids)
            return RawContext(ids[:kept], ids[kept:])
        check_prompt(prompt)
        chat = self.chat
        if not whole:
            if prompt[0].role == "system":
                self.refuse_far_too_long(prompt[0].content, "The system prompt")
            self.refuse_far_too_long(prompt[-1].content, "This message")
        # A constraint holds from the first token, which leaves no place for a thought.
        thoughtless: Literal["answer", "call"] | None = None
        if sampling.constrained or (tools and tools.choice.required):
            thoughtless = "call" if tools else "answer"
        offered = offered_tools(prompt)
        check = self._refuse_far_beyond_window if whole else None
        encode = chat.encoder(prompt, offered, sampling.think, thoughtless=thoughtless, check=check)
        return ChatContext(prompt, encode)

    def window(
        self,
        prompt: Prompt | TokenIds,
        sampling: Sampling,
        tools: ToolUse | None,
        *,
        truncate: bool,
    ) -> Window:
        context = self.context(prompt, sampling, tools, whole=not truncate)
        return (Window if truncate else FixedWindow)(context, self._window)

    def check_awaits_reply(self, prompt: Prompt | TokenIds) -> None:
        """A decoder can go on from any prompt."""

    def drops_first_space(self, prompt: Prompt | TokenIds) -> bool:
        return self._tokenizer.adds_space and opens_turn(prompt)

    def first_scored(self, ids: list[int]) -> int:
        """The position of the first token that has a probability."""
        return 1

    def chat_as_it_stands(self, messages: Sequence[Message]) -> list[int]:
        check_prompt(messages)
        return self.chat.encoder(messages, offered_tools(messages), for_reply=False)(messages)

    def tool_use(self, prompt: Prompt | TokenIds, choice: ToolChoice | str) -> ToolUse:
        if isinstance(prompt, str | TokenIds):
            raise UsageError("Tools need a chat, and this is plain text. Give messages.")
        chosen = ToolChoice.named(choice) if isinstance(choice, str) else choice
        return self.chat.tool_use(offered_tools(prompt), chosen)

    def refuse_far_too_long(self, text: str, name: str) -> None:
        """Tokenizing megabytes takes gigabytes, so it is not done just to learn their number."""
        most = 2 * self._window
        if self._tokenizer.far_exceeds(text, most):
            raise PromptTooLongError(
                f"{name} takes over {most:,} tokens, and the context window holds "
                f"{self._window:,}. Shorten it, or raise --context."
            )

    def _refuse_far_beyond_window(self, text: str) -> None:
        if self._tokenizer.far_exceeds(text, 2 * self._window):
            raise WindowExceededError(2 * self._window, self._window, or_more=True)
