"""A vocabulary as llguidance reads it.

Where only one text can follow, the library has it tokenized, and forces those tokens unchecked. So
they must spell it exactly, though a tokenizer may join spaces, normalise letters or write `<unk>`.
"""

from collections.abc import Iterator
from functools import cached_property

from glasschat.engine.text.tokenizer import Tokenizer


class ExactVocabulary:
    """Its attributes and its call are those that `llguidance.TokenizerWrapper` asks for."""

    bos_token_id = None

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self.tokens = [tokenizer.piece(token) for token in range(tokenizer.size)]
        self.eos_token_id = min(tokenizer.end_ids)
        self.special_token_ids = sorted(tokenizer.control_ids | tokenizer.end_ids)

    def __call__(self, text: str | bytes) -> list[int]:
        """The tokenizer's own ids if they spell the text. Others stop at what cannot be written."""
        text = text if isinstance(text, str) else text.decode(errors="ignore")
        ids = self._tokenizer.continuation(text)
        if self._tokenizer.decode(ids) == text:
            return ids
        return list(self._greedy_ids(text.encode()))

    def first_lacking(self, text: str) -> str:
        """The first character of it that no token can write, or nothing."""
        written = b"".join(self.tokens[token] for token in self(text)).decode(errors="ignore")
        return text.removeprefix(written)[:1]

    @cached_property
    def _ids_by_piece(self) -> dict[bytes, int]:
        special = set(self.special_token_ids)
        return {piece: token for token, piece in enumerate(self.tokens) if token not in special}

    @cached_property
    def _most_bytes(self) -> int:
        return max(map(len, self.tokens))

    def _greedy_ids(self, data: bytes) -> Iterator[int]:
        while data:
            starts = (data[:length] for length in range(self._most_bytes, 0, -1))
            piece = next(filter(self._ids_by_piece.__contains__, starts), None)
            if piece is None:
                return
            yield self._ids_by_piece[piece]
            data = data.removeprefix(piece)
