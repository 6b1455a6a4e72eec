"""A serialised tokenizer, brought into line with the files beside it."""

import json
import re
from pathlib import Path
from typing import Any

from glasschat.weights.architecture.config import Config
from glasschat.weights.common.errors import CheckpointError
from glasschat.weights.files import REPAIR
from glasschat.weights.formats import bpe
from glasschat.weights.formats.tokenizer_config import FLAGS, Token, TokenizerConfig
from glasschat.weights.formats.tokenizer_spec import (
    UNMERGEABLE,
    TokenizerSpec,
    byte_level,
    isolate,
    metaspace,
    pre_tokenizers,
    sentencepiece_decoder,
)
from glasschat.weights.formats.word_pieces import WORD_PIECE_CLASSES, bert_normalizer

# `tokenizers` writes the vocabulary last. What comes before it is small, and quick to parse.
VOCABULARY_START = re.compile(r'"model"\s*:\s*\{')
SECTIONS = {"added_tokens", "normalizer", "pre_tokenizer", "decoder"}
# Their tokens do not hold the spaces between words, so a reply could not be spelled from them.
WORD_DECODERS = ("WordPiece", "BPEDecoder")
BYTE_LEVEL_CLASSES = ("GPT2Tokenizer", "GPTNeoXTokenizer", "Qwen2Tokenizer", "RobertaTokenizer")
# For these transformers takes tokenizer.json as it stands, whatever class is named.
TAKEN_AS_WRITTEN = ("mistral", "phi3", "smollm3", "qwen2")
T5_PRE_TOKENIZER = pre_tokenizers(
    {"type": "WhitespaceSplit"},
    metaspace("always") | {"split": True},
    # Its vocabulary holds the control tokens too, and would find one in a text that spells it.
    isolate(r"<(?=(/s|pad|unk|extra_id_\d+)>)"),
    isolate(UNMERGEABLE),  # or it would be one unknown token with any unknown neighbour
)
MALFORMED = (ValueError, LookupError, TypeError, AttributeError, RecursionError)


class SerialisedTokenizer:
    """Parsing a vocabulary takes long, and most need no change. So it is parsed on demand."""

    def __init__(self, text: str, source: Path) -> None:
        self._text = text
        self._source = source
        self._built: TokenizerSpec | None = None
        try:
            self._sections = _leading_sections(text) or json.loads(text)
            self.added = {t["content"]: t for t in self._sections.get("added_tokens") or []}
        except MALFORMED as error:
            raise self._damaged(error) from error

    def check_keeps_spaces(self) -> None:
        decoder = Config(self._sections, self._source).section("decoder")
        if decoder.get("type") in WORD_DECODERS:
            raise decoder.unsupported("type", "Use a model with a BPE tokenizer.")

    @property
    def folds_unicode(self) -> bool:
        return "Precompiled" in str(self._sections.get("normalizer"))

    def text(self) -> str:
        return self._built.to_str() if self._built else self._text

    def add_tokens(self, config: TokenizerConfig) -> list[str]:
        """Returns notices. As in transformers, a new token takes the next free id."""
        numbered = config.numbered_tokens()
        if not config.lists_tokens:  # the older list yields to tokenizer.json's own
            own_ids = {token.get("id") for token in self.added.values()}
            numbered = {n: token for n, token in numbered.items() if n not in own_ids}
        new = {t["content"]: t for t in numbered.values() if not self._has_as_it_is(t)}
        for token in config.special_tokens():
            if token["content"] not in self.added:
                new.setdefault(token["content"], token)
        if not new:
            return []
        if self._source.name != "tokenizer.json":
            # SentencePiece's normaliser puts a space before the token, which would then need one.
            new = {content: token | {"normalized": False} for content, token in new.items()}
        tokenizer = self._tokenizer()
        tokenizer.add_tokens(new.values())
        self.added |= new
        for number, token in numbered.items():
            if (given := tokenizer.token_to_id(token["content"])) != number:
                return [
                    f"In {config.folder}, {token['content']!r:.60} is listed as token {number}, "
                    f"but is token {given}, as it would be in transformers."
                ]
        return []

    def open_with(self, token: str | None) -> None:
        """What comes before a text, for a vocabulary that does not say so itself."""
        if token and self._tokenizer().token_to_id(token) is not None:
            bpe.open_with(self._tokenizer(), token)

    def always_match(self, spelling: str) -> None:
        """Makes an added token an ordinary one, which its spelling gives wherever it stands."""
        if token := self.added.get(spelling):
            self._tokenizer().add_tokens([token | {"special": False}])

    def follow_class(self, config: TokenizerConfig) -> None:
        """For some classes, tokenizer_config.json decides on spaces or on letter case."""
        if config.family in TAKEN_AS_WRITTEN:
            return
        if config.class_name == "LlamaTokenizer" and self._only_marks_spaces():
            self._set_sentencepiece_prefix(config)
        elif config.class_name == "T5Tokenizer":
            self._tokenizer()["pre_tokenizer"] = T5_PRE_TOKENIZER
        elif config.class_name in WORD_PIECE_CLASSES and "do_lower_case" in config.values:
            self._tokenizer()["normalizer"] = bert_normalizer(config)
        elif config.class_name in BYTE_LEVEL_CLASSES:
            step = self._sections.get("pre_tokenizer") or {}
            wanted = bool(config.get("add_prefix_space"))
            if step.get("type") == "ByteLevel" and step.get("add_prefix_space") != wanted:
                self._tokenizer()["pre_tokenizer"] = byte_level(space_first=wanted)

    def _only_marks_spaces(self) -> bool:
        """Any other rule in the file is its maker's own, and stays."""
        steps = json.dumps([self._sections.get("normalizer"), self._sections.get("pre_tokenizer")])
        kinds = set(re.findall(r'"type": "(\w+)"', steps)) - {"Sequence"}
        return kinds in ({"Prepend", "Replace"}, {"Replace"}, {"Metaspace"})

    def _set_sentencepiece_prefix(self, config: TokenizerConfig) -> None:
        scheme = "never"
        if config.get("add_prefix_space", True):
            # `legacy` puts a space after every control token too.
            scheme = "always" if config.get("legacy") else "first"
        tokenizer = self._tokenizer()
        tokenizer["normalizer"] = None
        tokenizer["pre_tokenizer"] = metaspace(scheme)
        tokenizer["decoder"] = sentencepiece_decoder(space_first=scheme != "never")

    def _has_as_it_is(self, token: Token) -> bool:
        present = self.added.get(token["content"])
        return present is not None and all(present.get(flag) == token[flag] for flag in FLAGS)

    def _tokenizer(self) -> TokenizerSpec:
        try:
            self._built = self._built or TokenizerSpec(json.loads(self._text))
        except MALFORMED as error:
            raise self._damaged(error) from error
        return self._built

    def _damaged(self, error: Exception) -> CheckpointError:
        return CheckpointError(f"{self._source} is damaged ({error}). {REPAIR}")


def _leading_sections(text: str) -> dict[str, Any] | None:
    """None if the file is laid out in another way."""
    start = VOCABULARY_START.search(text)
    if not start:
        return None
    try:
        sections: dict[str, Any] = json.loads(text[: start.end()] + "}}")
    except ValueError:
        return None
    return sections if sections.keys() >= SECTIONS else None
