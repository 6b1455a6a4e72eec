"""Building a tokenizer from a bare vocabulary, for checkpoints that have no tokenizer.json."""

from collections.abc import Container, Iterable, Mapping, Sequence
from typing import NamedTuple

from glasschat.weights.formats import tokenizer_spec as steps
from glasschat.weights.formats.tokenizer_spec import TokenizerSpec, bpe_spec

_SUFFIXES = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
_LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_WORDS = rf"{_SUFFIXES}|{_LEAD}\p{{L}}+"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_DIGIT = r"\p{N}"
_THREE_DIGITS = r"\p{N}{1,3}"
_UNPUNCTUATED = r" ?[^(\s|.,!?…。，、।۔،)]+"
_CJK = "[\u0800-\u9fa5\uac00-\ud7ff&&\\S]+"
# The letters of deepseek-llm's words: those that have a case, less a few blocks.
_CASED = (
    "[\\p{Lu}\\p{Ll}\\p{Lt}&&[^\u0560-\u0588\u10c7-\u10ff\u1c80-\u1c8a\u2d00-\u2d2d\ua790-\uab68"
    "\U00010570-\U000105bc\U00010d50-\U00010d85\U00016e40-\U0001df2a]]"
)


def _pattern(words: str, digits: str, after_symbols: str = r"\r\n") -> str:
    return rf"{words}|{digits}| ?[^\s\p{{L}}\p{{N}}]+[{after_symbols}]*|{_SPACES}"


def _cased_words(ending: str) -> str:
    return f"{_LEAD}{_UPPER}*{_LOWER}+{ending}|{_LEAD}{_UPPER}+{_LOWER}*{ending}"


class Style(NamedTuple):
    """How text is cut up before merging."""

    patterns: tuple[str, ...]  # each cuts the pieces that the one before it left
    composed: bool = False  # Unicode NFC first
    whole_words: bool = False  # a word in the vocabulary is taken without merging
    adds_bos: bool = False  # where a GGUF file does not say


_LLAMA3 = _pattern(_WORDS, _THREE_DIGITS)
_QWEN2 = _pattern(_WORDS, _DIGIT)
_QWEN35 = (  # accents belong to their word
    rf"{_SUFFIXES}|{_LEAD}[\p{{L}}\p{{M}}]+|{_DIGIT}| ?[^\s\p{{L}}\p{{M}}\p{{N}}]+[\r\n]*|{_SPACES}"
)
_TEKKEN = _pattern(_cased_words(""), _DIGIT, r"\r\n/")
_GPT4O = _pattern(_cased_words(f"{_SUFFIXES}?"), _THREE_DIGITS, r"\r\n/")
_SEED = rf"{_WORDS}|{_DIGIT}| ?[^\s\p{{L}}\p{{N}}]+|{_SPACES}"
_DEEPSEEK = (
    r"[\r\n]",
    rf"\s?{_CASED}+",
    "\\s?[!-/:-~\uff01-\uff0f\uff1a-\uff5e\u2018-\u201f\u3001\u3002]+",
    r"(?<!\s)\s+\z",
    _CJK,
    r"\p{N}+",
)
_NAMES = {
    Style((_GPT2,)): "gpt-2 phi-2 mpt gigachat a.x-4.0 mellum trillion granite-docling",
    Style((_GPT2,), composed=True): "olmo",
    Style((_DIGIT, _GPT2)): "smollm starcoder refact command-r codeshell exaone minerva-7b",
    Style((r"[\p{P}$+<=>^~|]+", _GPT2, r"\p{N}+", "[0-9]{3}")): "default",
    Style((r"[\p{P}$+<=>^~|`]+", _GPT2, "[0-9]{3}")): "falcon",
    Style((_LLAMA3,), whole_words=True, adds_bos=True): (
        "llama-bpe llama3 llama-v3 falcon3 midm-2.0 lfm2"
    ),
    Style((_LLAMA3,)): "dbrx smaug-bpe",
    Style((_QWEN2,), composed=True): "qwen2 deepseek-r1-qwen",
    Style((_QWEN35,), composed=True): "qwen35",
    Style((_QWEN2,)): "stablelm2 megrez kormo",
    Style((_SEED,)): "seed-coder",
    Style((_TEKKEN,), whole_words=True, adds_bos=True): "tekken pixtral",
    Style((_GPT4O,)): "gpt-4o llama4",
    Style(_DEEPSEEK): "deepseek-llm",
    Style((r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", _CJK, _DIGIT)): "deepseek-coder",
    Style((_UNPUNCTUATED,)): "bloom poro-chat gpt3-finnish",
    Style((_UNPUNCTUATED, _DIGIT)): "viking",
}
# By the names that GGUF files use.
STYLES = {name: style for style, names in _NAMES.items() for name in names.split()}


def possible_merges(pieces: Iterable[str], known: Container[str]) -> list[tuple[str, str]]:
    """For a vocabulary that keeps no merges: each way to cut each piece into two known ones."""
    halves = ((piece[:cut], piece[cut:]) for piece in pieces for cut in range(1, len(piece)))
    return [(left, right) for left, right in halves if left in known and right in known]


def cut_into_bytes(tokenizer: TokenizerSpec, patterns: Iterable[str]) -> None:
    to_bytes = steps.byte_level(cuts_words=False)
    tokenizer["pre_tokenizer"] = steps.pre_tokenizers(*map(steps.isolate, patterns), to_bytes)
    tokenizer["decoder"] = to_bytes


def open_with(tokenizer: TokenizerSpec, bos: str) -> None:
    tokenizer["post_processor"] = steps.opening(bos, tokenizer.token_to_id(bos))


def merge_pairs(merges: Iterable[str]) -> list[tuple[str, str]]:
    return [(left, right) for left, right in (merge.split(" ") for merge in merges)]


def byte_level_bpe(
    vocab: dict[str, int], merges: Sequence[str], style_name: str, added: Mapping[str, bool]
) -> TokenizerSpec:
    style = STYLES[style_name]
    tokenizer = bpe_spec(vocab, merge_pairs(merges), ignore_merges=style.whole_words)
    cut_into_bytes(tokenizer, style.patterns)
    if style.composed:
        tokenizer["normalizer"] = steps.nfc()
    tokenizer.match_whole(added)
    return tokenizer


def sentencepiece_bpe(
    vocab: dict[str, int], scores: Sequence[float], added: Mapping[str, bool], space_first: bool
) -> TokenizerSpec:
    """SentencePiece keeps no merges: any two pieces may join, the best-scored result first."""

    def rank(merge: tuple[str, str]) -> tuple[float, float]:
        # Runs of spaces tie, and the leftmost then wins: a run grows before the next begins.
        piece = "".join(merge)
        return -scores[vocab[piece]], 0 if piece.strip("▁") else 1 / len(merge[0])

    pieces = (piece for piece in vocab if not added.get(piece))
    merges = sorted(possible_merges(pieces, vocab), key=rank)
    return merged_sentencepiece(vocab, merges, added, space_first)


def merged_sentencepiece(
    vocab: dict[str, int],
    merges: list[tuple[str, str]],
    added: Mapping[str, bool],
    space_first: bool,
) -> TokenizerSpec:
    unknown = "<unk>" if "<unk>" in vocab else None
    tokenizer = bpe_spec(vocab, merges, unk_token=unknown, byte_fallback=True)
    prepend = [steps.prepend("▁")] if space_first else []
    tokenizer["normalizer"] = steps.normalizers(*prepend, steps.replace_text(" ", "▁"))
    tokenizer["decoder"] = steps.sentencepiece_decoder(space_first=space_first)
    tokenizer.match_whole(added)
    return tokenizer
