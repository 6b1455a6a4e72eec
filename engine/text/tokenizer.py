"""The checkpoint's tokenizer, and the bytes that each token stands for."""

import re
from collections.abc import Sequence
from functools import cache, cached_property

import numpy as np

from glasschat.engine.steps import check_text, piece_text
from glasschat.weights import disk_cache
from glasschat.weights.common.errors import CheckpointError, UsageError
from glasschat.weights.contents import TextSetup
from glasschat.weights.files import REPAIR
from glasschat.weights.formats.compiled_tokenizer import CompiledTokenizer
from glasschat.weights.formats.tokenizer_spec import UNMERGEABLE
from glasschat.weights.formats.word_pieces import INSIDE_WORD

# Byte-level vocabularies spell the bytes that do not print with the characters from U+0100 on.
_PRINTING = {*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)}
_SPELLED_BYTES = {0x100 + n: byte for n, byte in enumerate(sorted(set(range(256)) - _PRINTING))}
_FALLBACK_BYTE = re.compile(r"<0x([0-9A-Fa-f]{2})>")
_CHUNK = 1 << 15  # characters
_TOKENS_A_CUT = 8  # the most that cutting a text in two is taken to add


class Tokenizer:
    def __init__(self, setup: TextSetup) -> None:
        try:
            self._inner = CompiledTokenizer(setup.tokenizer_json, setup.special_tokens.values())
        except Exception as error:  # the only kind that `tokenizers` raises
            raise CheckpointError(
                f"The model's tokenizer.json is damaged ({error}). {REPAIR}"
            ) from error
        inner = self._inner
        self.size: int = max([inner.vocab_size, *(i + 1 for i in inner.added_ids)])
        self.all_ids = np.arange(self.size)
        self.added_ids = inner.added_ids
        self.controls = inner.controls
        self.control_ids = frozenset(self.controls.values())
        own_end = inner.token_to_id(setup.special_tokens.get("eos_token", ""))
        self.end_ids = frozenset(
            i for i in (*setup.end_ids, own_end) if i is not None and 0 <= i < self.size
        )
        self._frame = setup.frame
        self.closing = self._known(setup.frame and setup.frame.closing)  # after an encoder's text
        self._prefixes_space = b"".join(map(self._piece, self.encode("a"))) == b" a"
        # SentencePiece takes that space off again when decoding.
        self.adds_space = self._prefixes_space and not inner.byte_level
        # As T5's does. A space at the end then needs something after it.
        self._trims_text = bool(setup.frame) and self.adds_space and not inner.word_pieces
        self.piece = cache(self._piece)

    def _known(self, spelling: str | None) -> list[int]:
        token = self._inner.token_to_id(spelling) if spelling else None
        return [] if token is None else [token]

    def limit_to(self, size: int) -> None:
        """Some tokenizers list a few added tokens that their model has no rows for."""
        if self._inner.vocab_size > size:
            raise CheckpointError(
                f"The tokenizer has {self.size:,} tokens and the model only {size:,}. "
                "Name the model's own tokenizer with --tokenizer."
            )
        self.size = size
        self.all_ids = self.all_ids[:size]
        self.end_ids = frozenset(token for token in self.end_ids if token < size)

    @cached_property
    def fingerprint(self) -> str:
        """Equal for two tokenizers whose ids mean the same."""
        return disk_cache.digest("\0".join(self._inner.spelling(i) for i in range(self.size)))

    @cached_property
    def folded_texts(self) -> list[str]:
        return [self.text(token).casefold() for token in range(self.size)]

    @cached_property
    def control_pattern(self) -> re.Pattern[str]:
        """Matches a control token's spelling, the longest first."""
        spellings = sorted(self.controls, key=len, reverse=True)
        return re.compile("|".join(map(re.escape, spellings)) or "(?!)")

    @cached_property
    def opening(self) -> list[int]:
        """What the tokenizer puts before a text, such as BOS."""
        return self._known(self._frame.opening) if self._frame else self._inner.opening()

    def encode(self, text: str, *, controls: bool = False) -> list[int]:
        """A control token's spelling is ordinary text, unless `controls` is set."""
        return self._inner.encode(text, controls=controls)

    def document(self, text: str, *, controls: bool = False) -> list[int]:
        ids = self.encode(text, controls=controls) + self.closing
        opening = self.opening
        spells_opening = controls and ids[: len(opening)] == opening
        return ids if spells_opening else opening + ids

    def continuation(self, text: str, *, controls: bool = False) -> list[int]:
        """The ids of text that follows other text, so with no space put before it."""
        if not self._prefixes_space:
            return self.encode(text, controls=controls)
        lead = len(self.encode(UNMERGEABLE))
        if self._trims_text and text.endswith(" "):
            return self.encode(UNMERGEABLE + text + UNMERGEABLE, controls=controls)[lead:-1]
        return self.encode(UNMERGEABLE + text, controls=controls)[lead:]

    def far_exceeds(self, text: str, tokens: int) -> bool:
        """Whether a long text surely has more tokens, found without encoding all of it."""
        counted = 0
        for stop in range(_CHUNK, len(text), _CHUNK):
            counted += len(self.encode(text[stop - _CHUNK : stop])) - _TOKENS_A_CUT
            if counted > tokens:
                return True
        return False

    def check_id(self, token: int) -> None:
        if not 0 <= token < self.size:
            raise UsageError(f"Token ids run from 0 to {self.size - 1}, not to {token}.")

    def single_id(self, token: str) -> int:
        """Of one token, named by its text or as `#id`."""
        if re.fullmatch(r"#-?\d{1,20}", token):
            number = int(token.removeprefix("#"))
            self.check_id(number)
            return number
        check_text(token)
        ids = [self.controls[token]] if token in self.controls else self.continuation(token)
        if not ids:
            raise UsageError(f"{token!r:.40} has no token. Give a token's text, or its #id.")
        if len(ids) > 1:
            parts = ", ".join(f"#{i} {self.text(i)!r}" for i in ids[:8])
            raise UsageError(f"{token!r:.40} is not one token but {parts}. Name one of those.")
        return ids[0]

    def decode(self, ids: Sequence[int]) -> str:
        return b"".join(map(self.piece, ids)).decode(errors="replace")

    def text(self, token: int) -> str:
        return piece_text(self.piece(token))

    def _piece(self, token: int) -> bytes:
        spelling = self._inner.spelling(token)
        if self._inner.byte_level:
            if token in self.added_ids:
                return spelling.encode()
            return spelling.translate(_SPELLED_BYTES).encode("latin-1", errors="replace")
        if self._inner.word_pieces and token not in self.added_ids:
            inside = spelling.startswith(INSIDE_WORD)
            return (spelling.removeprefix(INSIDE_WORD) if inside else f" {spelling}").encode()
        if match := _FALLBACK_BYTE.fullmatch(spelling):
            return bytes.fromhex(match[1])
        return spelling.replace("▁", " ").encode()
