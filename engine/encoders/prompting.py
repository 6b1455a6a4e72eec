"""From a prompt to an encoder-decoder's ids. It reads one message, whole or not at all."""

from dataclasses import replace

from glasschat.engine.encoders.runner import CrossRunner
from glasschat.engine.generation.context import Context, FixedWindow, RawContext, Window
from glasschat.engine.generation.prompting import Prompter, opens_turn
from glasschat.engine.options import ModelInfo
from glasschat.engine.sampling.settings import Sampling
from glasschat.engine.steps import Message, Prompt, check_prompt
from glasschat.engine.text.prompts import TokenIds
from glasschat.engine.text.tokenizer import Tokenizer
from glasschat.engine.tools.use import ToolUse
from glasschat.weights.common.errors import UsageError

# The system prompt and the last message are the source. `pad_token` is the start token.
TEMPLATE = """\
{%- set asked = messages | selectattr("role", "eq", "user") | list -%}
{%- if not asked %}{{ raise_exception("it needs a user's message") }}{% endif -%}
{%- for message in messages if message.role == "system" %}{{ message.content }} {% endfor -%}
{{ asked[-1].content }}{{ eos_token }}{{ pad_token }}
{%- if messages[-1].role == "assistant" %}{{ messages[-1].content }}{{ eos_token }}{% endif -%}
"""


class SourcePrompter(Prompter):
    def __init__(
        self, info: ModelInfo, runner: CrossRunner, tokenizer: Tokenizer, *, special: bool
    ) -> None:
        text = runner.checkpoint.text
        text = replace(text, chat_template=text.chat_template or TEMPLATE)
        super().__init__(info, text, tokenizer, special=special)
        self._runner = runner

    def _completed(self, ids: list[int]) -> list[int]:
        """With the source closed and the start token after it, if they are not there yet."""
        length = self._runner.source_length(ids)
        source = ids[:length]
        if source[-1:] != self._tokenizer.closing:
            source += self._tokenizer.closing
        return self._runner.encoder.checked(source) + (ids[length:] or [self._runner.start_token])

    def document(self, text: str) -> list[int]:
        check_prompt(text)
        self.refuse_far_too_long(text, "The text")
        return self._completed(self._tokenizer.encode(text, controls=self._special))

    def context(
        self,
        prompt: Prompt | TokenIds,
        sampling: Sampling,
        tools: ToolUse | None = None,
        *,
        whole: bool = False,
    ) -> Context:
        ids = super().context(prompt, sampling, tools).ids((), 0)
        return RawContext(self._completed(ids), [])

    def window(
        self,
        prompt: Prompt | TokenIds,
        sampling: Sampling,
        tools: ToolUse | None,
        *,
        truncate: bool,
    ) -> Window:
        return FixedWindow(self.context(prompt, sampling, tools), self._window)

    def check_awaits_reply(self, prompt: Prompt | TokenIds) -> None:
        last = prompt[-1] if prompt else None
        if isinstance(last, Message) and last.role == "assistant" and last.finished:
            raise UsageError(
                f"{self._name} answers one message, and the last has its answer. Add another."
            )

    def drops_first_space(self, prompt: Prompt | TokenIds) -> bool:
        return isinstance(prompt, str | TokenIds) or opens_turn(prompt)

    def first_scored(self, ids: list[int]) -> int:
        if len(ids) > self._window:
            raise UsageError(
                f"The text and its reply have {len(ids):,} tokens, and the context window holds "
                f"{self._window:,}. Shorten them."
            )
        return self._runner.source_length(ids) + 1

    def refuse_far_too_long(self, text: str, name: str) -> None:
        self._runner.encoder.refuse_far_too_long(text, self._tokenizer)
