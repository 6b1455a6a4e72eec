"""Which tokens keep a reply within a regex or a JSON schema, by llguidance."""

import json
from collections.abc import Sequence
from functools import lru_cache
from types import SimpleNamespace

import numpy as np
from llguidance import LLMatcher, LLTokenizer, TokenizerWrapper
from numpy.typing import NDArray

from glasschat.engine.cache import common_prefix
from glasschat.engine.sampling.settings import Sampling, SettingError
from glasschat.engine.text.tokenizer import Tokenizer

# One space after a comma or colon, and no other: free whitespace lets a model stall for ever.
JSON_STYLE = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}


class _Vocabulary(SimpleNamespace):
    def __call__(self, text: str | bytes) -> list[int]:
        text = text if isinstance(text, str) else text.decode(errors="ignore")
        return list(self.encode(text))


@lru_cache(maxsize=1)
def _guidance_tokenizer(tokenizer: Tokenizer) -> LLTokenizer:
    if not tokenizer.end_ids:
        raise SettingError("regex", "This model has no end token, so it cannot be constrained.")
    vocabulary = _Vocabulary(
        tokens=[tokenizer.piece(token) for token in range(tokenizer.size)],
        eos_token_id=min(tokenizer.end_ids),
        bos_token_id=None,
        special_token_ids=sorted(tokenizer.control_ids | tokenizer.end_ids),
        encode=tokenizer.continuation,
    )
    return LLTokenizer(TokenizerWrapper(vocabulary))


@lru_cache(maxsize=4)
def _compiled(tokenizer: Tokenizer, setting: str, source: str) -> LLMatcher:
    try:
        if setting == "regex":
            grammar = LLMatcher.grammar_from_regex(source)
        else:
            schema = json.loads(source)
            grammar = LLMatcher.grammar_from_json_schema(schema, defaults=JSON_STYLE)  # type: ignore[arg-type]
        matcher = LLMatcher(_guidance_tokenizer(tokenizer), grammar, log_level=0)
        matcher.compute_bitmask()
        problem = matcher.get_error()
    except (ValueError, RecursionError) as error:
        problem = str(error)
    if problem:
        lines = [line.strip() for line in problem.splitlines()]
        cause = next((line for line in lines if line.startswith("error: ")), lines[0])
        kind = "regex" if setting == "regex" else "JSON schema"
        raise SettingError(
            setting,
            f"The {kind} cannot be used ({cause.removeprefix('error: '):.200}). Correct it.",
        )
    return matcher


class Constraint:
    def __init__(self, settings: Sampling, tokenizer: Tokenizer) -> None:
        self._setting = "regex" if settings.regex is not None else "json_schema"
        self._tokenizer = tokenizer
        self._fresh = _compiled(tokenizer, self._setting, getattr(settings, self._setting))
        self._matcher = self._fresh.deep_copy()
        self._consumed: list[int] = []

    def allowed(self, reply: Sequence[int]) -> NDArray[np.bool_]:
        if common_prefix(self._consumed, list(reply)) < len(self._consumed):
            self._matcher, self._consumed = self._fresh.deep_copy(), []
        self._matcher.consume_tokens(list(reply[len(self._consumed) :]))
        self._consumed = list(reply)
        bits = np.frombuffer(self._matcher.compute_bitmask(), np.uint8)
        allowed = np.unpackbits(bits, count=self._tokenizer.size, bitorder="little").view(bool)
        if self._matcher.is_error() or not allowed.any():
            raise SettingError(
                self._setting,
                "The reply so far cannot go on within the constraint. "
                "Go back to an earlier token, or change the constraint.",
            )
        allowed[list(self._tokenizer.end_ids)] = self._matcher.is_accepting()
        return allowed
