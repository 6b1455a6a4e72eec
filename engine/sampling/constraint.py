"""Which tokens keep a reply within a regex, a JSON schema or a grammar, by llguidance."""

import json
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from typing import Any

import numpy as np
from llguidance import LLMatcher, LLParserLimits, LLTokenizer, TokenizerWrapper
from numpy.typing import NDArray

from glasschat.engine.prefixes import common_prefix
from glasschat.engine.sampling.exact_vocabulary import ExactVocabulary
from glasschat.engine.sampling.grammar import JSON_STYLE
from glasschat.engine.sampling.settings import SettingError
from glasschat.engine.text.tokenizer import Tokenizer
from glasschat.weights.common.system.processes import DEEP_STACK_BYTES

KINDS = {"regex": "regex", "json_schema": "JSON schema", "tools": "schema of a tool"}
# The library's own are for a shared server, and stop at 500 optional properties.
PARSER_LIMITS = LLParserLimits(max_items_in_row=50_000, step_max_items=2_000_000)
MAX_REGEX_CHARACTERS = 30_000
MAX_REFERENCES = 1000
CONTROL_MARK = b"\xff"  # the library writes it before a control token


@lru_cache(maxsize=1)
def _vocabularies(tokenizer: Tokenizer) -> tuple[ExactVocabulary, LLTokenizer]:
    """Ours, and the library's reading of it."""
    if not tokenizer.end_ids:
        raise SettingError("regex", "This model has no end token, so it cannot be constrained.")
    vocabulary = ExactVocabulary(tokenizer)
    return vocabulary, LLTokenizer(TokenizerWrapper(vocabulary))


def _schema_grammar(source: str) -> str:
    references = set()

    def note_reference(fields: dict[str, Any]) -> dict[str, Any]:
        if isinstance(fields.get("$ref"), str):
            references.add(fields["$ref"])
        return fields

    schema = json.loads(source, object_hook=note_reference)
    if len(references) > MAX_REFERENCES:
        raise ValueError(f"it has over {MAX_REFERENCES:,} different $ref targets")
    if not isinstance(schema, dict):
        raise ValueError("it is not a JSON object")
    return LLMatcher.grammar_from_json_schema(schema, defaults=JSON_STYLE)  # type: ignore[arg-type]


def _regex_grammar(source: str) -> str:
    if len(source) > MAX_REGEX_CHARACTERS:
        raise ValueError(f"it is longer than {MAX_REGEX_CHARACTERS:,} characters")
    return LLMatcher.grammar_from_regex(source)


_GRAMMARS: dict[str, Callable[[str], str]] = {
    "regex": _regex_grammar,
    "json_schema": _schema_grammar,
    "tools": LLMatcher.grammar_from_lark,
}


def _matcher(vocabulary: LLTokenizer, grammar: str) -> LLMatcher:
    """Built on a thread with a deep stack: overflowing one would kill the process.

    The library follows references by recursion, up to its own limit of 50,000 subschemas.
    """
    usual = threading.stack_size(DEEP_STACK_BYTES)
    try:
        with ThreadPoolExecutor(1) as pool:
            built = pool.submit(LLMatcher, vocabulary, grammar, log_level=0, limits=PARSER_LIMITS)
    finally:
        threading.stack_size(usual)
    return built.result()


def _unusable(setting: str, problem: str) -> SettingError:
    lines = [line.strip() for line in problem.splitlines()]
    cause = next((line for line in lines if line.startswith("error: ")), lines[0])
    cause = cause.removeprefix("error: ")
    return SettingError(
        setting, f"The {KINDS[setting]} cannot be used ({cause:.200}). Correct or simplify it."
    )


def _check_can_be_written(matcher: LLMatcher, vocabulary: ExactVocabulary, setting: str) -> None:
    """The text that must come next, if there is only one."""
    forced, _, _ = matcher.compute_ff_bytes().partition(CONTROL_MARK)
    if forced and (lacking := vocabulary.first_lacking(forced.decode(errors="ignore"))):
        raise SettingError(
            setting,
            f"The {KINDS[setting]} needs {lacking!r}, which this model has no token for. "
            "Change it, or use another model.",
        )


@lru_cache(maxsize=4)
def _compiled(tokenizer: Tokenizer, setting: str, source: str) -> LLMatcher:
    vocabulary, for_matcher = _vocabularies(tokenizer)
    try:
        matcher = _matcher(for_matcher, _GRAMMARS[setting](source))
    except (ValueError, RecursionError) as error:
        raise _unusable(setting, str(error)) from None
    _check_can_be_written(matcher, vocabulary, setting)
    matcher.compute_bitmask()
    if matcher.is_error():
        raise _unusable(setting, matcher.get_error())
    return matcher


class Constraint:
    def __init__(
        self, setting: str, source: str, tokenizer: Tokenizer, trigger: int | None = None
    ) -> None:
        """With a `trigger`, it holds only from that token on."""
        self._setting = setting
        self._tokenizer = tokenizer
        self._vocabulary, _ = _vocabularies(tokenizer)
        self._trigger = trigger
        self._fresh = _compiled(tokenizer, setting, source)
        self._restart()

    def _restart(self) -> None:
        self._matcher = self._fresh.deep_copy()
        self._consumed: list[int] = []

    def accepts(self, text: str) -> bool:
        matcher = self._fresh.deep_copy()
        return matcher.consume_tokens(self._vocabulary(text)) and matcher.is_accepting()

    def allowed(self, reply: Sequence[int]) -> NDArray[np.bool_] | None:
        """None while every token is."""
        if self._trigger is not None:
            if self._trigger not in reply:
                return None
            reply = reply[reply.index(self._trigger) :]
        if common_prefix(self._consumed, list(reply)) < len(self._consumed):
            self._restart()
        added = list(reply[len(self._consumed) :])
        fits = self._matcher.try_consume_tokens(added) == len(added)
        self._consumed = list(reply)
        if fits:
            _check_can_be_written(self._matcher, self._vocabulary, self._setting)
        bits = np.frombuffer(self._matcher.compute_bitmask(), np.uint8)
        allowed = np.unpackbits(bits, count=self._tokenizer.size, bitorder="little").view(bool)
        if self._matcher.is_error() or not fits or not allowed.any():
            problem = self._matcher.get_error()
            self._restart()
            if problem:
                raise _unusable(self._setting, problem)
            raise SettingError(
                self._setting,
                "The reply so far cannot go on within the constraint. "
                "Go back to an earlier token, or change the constraint.",
            )
        allowed[list(self._tokenizer.end_ids)] = self._matcher.is_accepting()
        return allowed
