"""The content of a tokenizer.json as plain data, which every version of `tokenizers` reads."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from glasschat.weights.formats.tokenizer_config import Token, added_token

type Step = dict[str, Any]  # a normalizer, a pre-tokenizer, a post-processor or a decoder
STAGES = ("normalizer", "pre_tokenizer", "post_processor", "decoder")
UNMERGEABLE = "\U0010fffd"  # for private use: no vocabulary joins it to what follows


class TokenizerSpec:
    def __init__(self, sections: Mapping[str, Any]) -> None:
        self._sections = dict(sections)
        self._model = self._sections.pop("model")
        vocab = self._model["vocab"]
        if isinstance(vocab, list):  # Unigram's pieces, each with its score
            vocab = {piece: number for number, (piece, _) in enumerate(vocab)}
        self._vocab: dict[str, int] = dict(vocab)
        self._next_id = len(self._vocab)
        self._added: dict[str, Token] = {}
        self.add_tokens(sections.get("added_tokens") or [])

    def __setitem__(self, stage: str, step: Step | None) -> None:
        self._sections[stage] = step

    def token_to_id(self, token: str) -> int | None:
        return self._vocab.get(token)

    def add_tokens(self, tokens: Iterable[Token]) -> None:
        """A known token keeps its id and takes the new flags. Any other takes the next free id."""
        for token in tokens:
            if content := token["content"]:
                number = self._vocab.setdefault(content, self._next_id)
                self._next_id = max(self._next_id, number + 1)
                self._added[content] = token | {"id": number}

    def match_whole(self, tokens: Mapping[str, bool], **flags: bool) -> None:
        """`tokens` maps each to whether it is a control token."""
        self.add_tokens(
            added_token(token, special=special, normalized=False, **flags)
            for token, special in tokens.items()
        )

    def to_str(self) -> str:
        added = sorted(self._added.values(), key=lambda token: token["id"])
        sections = self._sections | {"added_tokens": added, "model": self._model}
        return json.dumps(sections, ensure_ascii=False, separators=(",", ":"))


def bpe_spec(
    vocab: dict[str, int], merges: Sequence[tuple[str, str]], **options: Any
) -> TokenizerSpec:
    if not all(type(number) is int and number >= 0 for number in vocab.values()):
        raise ValueError("an id is not a whole number")
    for left, right in merges:
        if not (left in vocab and right in vocab and left + right in vocab):
            raise ValueError(f"{left!r:.40} and {right!r:.40} cannot merge in this vocabulary")
    model = {"type": "BPE", **options, "vocab": vocab, "merges": merges}
    return TokenizerSpec({"version": "1.0", **dict.fromkeys(STAGES), "model": model})


def nfc() -> Step:
    return {"type": "NFC"}


def prepend(text: str) -> Step:
    return {"type": "Prepend", "prepend": text}


def replace_text(old: str, new: str) -> Step:
    return {"type": "Replace", "pattern": {"String": old}, "content": new}


def replace_pattern(pattern: str, new: str) -> Step:
    return {"type": "Replace", "pattern": {"Regex": pattern}, "content": new}


def isolate(pattern: str) -> Step:
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}


def byte_level(*, space_first: bool = False, cuts_words: bool = True) -> Step:
    return {
        "type": "ByteLevel",
        "add_prefix_space": space_first,
        "trim_offsets": True,
        "use_regex": cuts_words,
    }


def metaspace(scheme: str) -> Step:
    return {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": False}


def normalizers(*steps: Step) -> Step:
    return {"type": "Sequence", "normalizers": steps}


def pre_tokenizers(*steps: Step) -> Step | None:
    return {"type": "Sequence", "pretokenizers": steps} if steps else None


def sentencepiece_decoder(*, space_first: bool) -> Step:
    steps = [replace_text("▁", " "), {"type": "ByteFallback"}, {"type": "Fuse"}]
    if space_first:
        steps.append({"type": "Strip", "content": " ", "start": 1, "stop": 0})
    return {"type": "Sequence", "decoders": steps}


def opening(token: str, number: int | None) -> Step:
    single = [{"SpecialToken": {"id": token, "type_id": 0}}, _sequence("A")]
    return {
        "type": "TemplateProcessing",
        "single": single,
        "pair": [*single, _sequence("B")],
        "special_tokens": {token: {"id": token, "ids": [number], "tokens": [token]}},
    }


def _sequence(name: str) -> Step:
    return {"Sequence": {"id": name, "type_id": 0}}
