"""Runs a tokenizer.json. This is the only module that calls `tokenizers`.

Version 1 compiles a tokenizer before use. Version 0.23, which transformers needs, does not.
"""

from collections.abc import Iterable
from typing import Any

import tokenizers

COMPILES = hasattr(tokenizers.Tokenizer, "compile")


class CompiledTokenizer:
    """Raises `Exception` itself for a damaged text: `tokenizers` has no kind of its own."""

    def __init__(self, tokenizer_json: str, controls: Iterable[str] = ()) -> None:
        """Those of `controls` that are in the vocabulary become control tokens."""
        source: Any = tokenizers.Tokenizer.from_str(tokenizer_json)
        self._take(source)
        known = [token for token in controls if self.token_to_id(token) is not None]
        if unmarked := [token for token in known if token not in self.controls]:
            source.add_special_tokens(unmarked)
            self._take(source)
        self.byte_level = "ByteLevel(" in repr(source.decoder)
        self.word_pieces = "WordPiece(" in repr(source.decoder)
        self.vocab_size: int = self._inner.get_vocab_size(False)  # without added tokens

    def _take(self, source: Any) -> None:
        if COMPILES:
            source.truncation = source.padding = None
            self._inner = source.compile()
        else:
            source.no_truncation()
            source.no_padding()
            self._inner = source
        added = self._inner.get_added_tokens_decoder()
        self.added_ids: frozenset[int] = frozenset(added)
        self.controls: dict[str, int] = {t.content: i for i, t in added.items() if t.special}

    def token_to_id(self, token: str) -> int | None:
        number: int | None = self._inner.token_to_id(token)
        return number

    def spelling(self, token: int) -> str:
        return self._inner.id_to_token(token) or ""

    def encode(self, text: str, *, controls: bool = False) -> list[int]:
        """A control token's spelling is ordinary text, unless `controls` is set."""
        if COMPILES:
            options = {"add_special_tokens": False, "encode_special_tokens": not controls}
            return list(self._inner.encode(text, **options).ids)
        self._inner.encode_special_tokens = not controls
        return list(self._inner.encode_batch_fast([text], add_special_tokens=False)[0].ids)

    def opening(self) -> list[int]:
        """What the tokenizer puts before a text, such as BOS."""
        bare = self.encode("a")
        whole = list(self._inner.encode("a").ids)
        starts = (at for at in range(len(whole)) if whole[at : at + len(bare)] == bare)
        return whole[: next(starts, 0)]
