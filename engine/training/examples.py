"""From chats and texts to token ids, with a mark on each token that is to be learned."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from glasschat.engine.chat.encoding import ChatEncoder
from glasschat.engine.chat.template import ChatTemplate
from glasschat.engine.prefixes import common_prefix
from glasschat.engine.steps import Message, offered_tools
from glasschat.engine.text.tokenizer import Tokenizer
from glasschat.engine.training.data import Record
from glasschat.weights.checkpoint import Checkpoint
from glasschat.weights.common.errors import GlasschatError, UsageError

TEXT_CONTEXT = 256
CHAT_CONTEXT = 2048
CHUNK_CHARACTERS = 50_000  # tokenizing megabytes at once takes gigabytes


class Example(NamedTuple):
    ids: NDArray[np.int32]
    learned: NDArray[np.bool_]  # for each token, whether the loss counts it; never the first
    question: str | None = None  # in a chat, what its first learned reply answers

    @property
    def first_run(self) -> slice:
        """The first learned tokens that follow each other: in a chat, one reply."""
        start = int(self.learned.argmax())
        return slice(start, start + int(np.append(self.learned[start:], False).argmin()))


class Tokenized(NamedTuple):
    groups: list[list[Example]]  # those of one group share text, so they are held out together
    too_long: int = 0  # replies that are left out


class ExampleMaker:
    def __init__(self, checkpoint: Checkpoint, tokenizer: Tokenizer, context: int | None) -> None:
        self._checkpoint = checkpoint
        self._tokenizer = tokenizer
        window = checkpoint.spec.max_context
        if context and context > window:
            raise UsageError(f"{checkpoint.name} reads at most {window:,} tokens. Lower --context.")
        self._text_context = context or min(TEXT_CONTEXT, window)
        self.chat_context = context or min(CHAT_CONTEXT, window)

    def tokenize(self, record: Record) -> Tokenized:
        if isinstance(record.content, str):
            return Tokenized([[piece] for piece in self._pieces(record.content)])
        chat = self._chat
        try:
            return self._replies(chat, record.content)
        except GlasschatError as error:
            raise UsageError(f"In {record.place}: {error}") from error

    def _pieces(self, text: str) -> Iterator[Example]:
        """Each begins with the last token of the one before, so that every token is learned."""
        if not text.strip():
            return
        opening = np.array(self._tokenizer.opening, np.int32)
        ids = np.concatenate([np.array(chunk, np.int32) for chunk in self._encode_text(text)])
        stride = self._text_context - len(opening) - 1
        for start in range(0, len(ids) - 1, stride):
            piece = np.concatenate([opening, ids[start : start + stride + 1]])
            given = len(opening) + 1 if start else max(1, len(opening))
            yield Example(piece, np.arange(len(piece)) >= given)

    def _encode_text(self, text: str) -> Iterator[list[int]]:
        start = 0
        while start < len(text):
            stop = start + CHUNK_CHARACTERS
            if stop < len(text) and (space := text.rfind(" ", start + 1, stop)) > 0:
                stop = space  # so as not to cut a word
            encode = self._tokenizer.continuation if start else self._tokenizer.encode
            yield encode(text[start:stop])
            start = stop
        end = self._checkpoint.text.special_tokens.get("eos_token", "")
        if end in self._tokenizer.controls:
            yield [self._tokenizer.controls[end]]

    @cached_property
    def _chat(self) -> ChatEncoder:
        text = self._checkpoint.text
        if not text.chat_template:
            raise UsageError(
                f"{self._checkpoint.name} has no chat template, so it cannot learn from chats. "
                "Use a chat model, or give a template with --chat-template."
            )
        return ChatEncoder(ChatTemplate(text.chat_template, text.special_tokens), self._tokenizer)

    def _replies(self, chat: ChatEncoder, messages: Sequence[Message]) -> Tokenized:
        """Each reply after what the model would have read before writing it.

        That is one example, unless the template rewrites earlier turns, as by dropping thoughts.
        """
        examples: list[Example] = []
        replies = [n for n, message in enumerate(messages) if _is_reply(message)]
        for done, number in enumerate(replies):
            example = self._reply(chat, messages[: number + 1], offered_tools(messages))
            if example is None:
                return Tokenized([examples] if examples else [], len(replies) - done)
            if examples and _begins_with(example, examples[-1]):
                earlier = examples.pop()
                example.learned[: len(earlier.ids)] |= earlier.learned
                example = example._replace(question=earlier.question)
            examples.append(example)
        return Tokenized([examples] if examples else [])

    def _reply(self, chat: ChatEncoder, messages: Sequence[Message], tools: str) -> Example | None:
        """An example that teaches the last message, or None if that ends past the context."""
        if any(self._tokenizer.far_exceeds(m.content, self.chat_context) for m in messages):
            return None
        *earlier, reply = (message._replace(finished=True) for message in messages)
        encode = chat.encoder([*earlier, reply], tools, for_reply=False)
        ids = encode([*earlier, reply])
        prompt = chat.encoder(earlier, tools)(earlier) if earlier else []
        start = len(prompt)
        if not prompt or ids[:start] != prompt:
            # The reply begins where the chat parts from one with another reply.
            other = Message("assistant", "b" if reply.content.strip().startswith("a") else "a")
            start = max(1, common_prefix(ids, encode([*earlier, other])))
        ends = (n for n in range(start, len(ids)) if ids[n] in self._tokenizer.end_ids)
        if (end := next(ends, None)) is not None:
            # A reply that was cut off must not teach the model to stop there.
            del ids[end + 1 if messages[-1].finished else end :]
        if len(ids) > self.chat_context:
            return None
        if len(ids) <= start:
            raise UsageError("The model's chat template leaves out the reply. Use another model.")
        question = earlier[-1].content if earlier else ""
        return Example(np.array(ids, np.int32), np.arange(len(ids)) >= start, question)


def _is_reply(message: Message) -> bool:
    has_words = message.content.strip() or message.reasoning or message.tool_calls
    return message.role == "assistant" and bool(has_words)


def _begins_with(example: Example, earlier: Example) -> bool:
    return np.array_equal(example.ids[: len(earlier.ids)], earlier.ids)
