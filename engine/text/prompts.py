"""A prompt in any of the forms that the Python API takes."""

import operator
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, SupportsIndex

from glasschat.engine.steps import Message, Prompt
from glasschat.engine.text.message_files import read_messages, to_prompt
from glasschat.engine.text.tokenizer import Tokenizer
from glasschat.weights.common.errors import UsageError

# Text, token ids, messages in any shape that `read_messages` knows, or the path of a file of them.
AnyPrompt = str | Path | Mapping[str, Any] | Iterable[Any]


class TokenIds(list[int]):
    """A prompt that is tokenized already."""


def read_any(prompt: AnyPrompt, tokenizer: Tokenizer) -> Prompt | TokenIds:
    if isinstance(prompt, str):
        return prompt
    if isinstance(prompt, Path):
        return read_messages(prompt)
    if isinstance(prompt, Mapping):
        return to_prompt(prompt)
    if isinstance(prompt, bytes | bytearray) or not isinstance(prompt, Iterable):
        raise UsageError(
            f"A prompt is a string, token ids or messages, not {type(prompt).__name__}."
        )
    items: list[Any] = [prompt] if isinstance(prompt, Message) else list(prompt)
    if not items:
        return ""
    if not all(isinstance(item, SupportsIndex) for item in items):
        return to_prompt(items)
    try:
        ids = TokenIds(map(operator.index, items))
    except TypeError:
        raise UsageError("Token ids must be one flat list of whole numbers.") from None
    for token in ids:
        tokenizer.check_id(token)
    return ids
